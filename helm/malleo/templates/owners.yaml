{{- with .Values.ownerRules }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-owners
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "malleo.labels" $ | nindent 4 }}
data:
  rules.yaml: {{ toYaml . | quote }}
{{- end }}
