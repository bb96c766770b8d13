# Writes the input of job.yaml: a box of water with a side of 12 nm, and about 170,000 atoms.
apiVersion: v1
kind: Pod
metadata:
  name: prepare-water
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: gromacs
      imagePullPolicy: IfNotPresent
      workingDir: /scratch/water
      command: [sh, -ec]
      args:
        - |
          gmx -quiet solvate -cs spc216 -box 12 12 12 -o water.gro
          cat >water.top <<END
          #include "oplsaa.ff/forcefield.itp"
          #include "oplsaa.ff/spce.itp"
          [ system ]
          water
          [ molecules ]
          SOL `grep -c OW water.gro`
          END
          cat >md.mdp <<END
          integrator = md
          nsteps = 2000000
          dt = 0.0002
          coulombtype = reaction-field
          rcoulomb = 0.7
          rvdw = 0.7
          tcoupl = v-rescale
          tc-grps = system
          tau-t = 0.1
          ref-t = 300
          gen-vel = yes
          END
          gmx -quiet grompp -f md.mdp -c water.gro -p water.top -o md.tpr -maxwarn 3
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
  volumes:
    - name: scratch
      persistentVolumeClaim: {claimName: scratch}
