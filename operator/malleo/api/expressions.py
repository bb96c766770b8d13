"""Evaluates the CEL expressions of owner rules. The library is loaded on first use."""

from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_camel

from malleo.api.group_annotations import asks_for_group
from malleo.api.objects import Json
from malleo.api.owners import EXPRESSIONS, BadRule, Rule

if TYPE_CHECKING:
    from cel_expr_python import cel

MAX_ERROR = 200


def check(rule: Rule) -> None:
    """Raises BadRule unless all the rule's expressions compile."""
    for field in EXPRESSIONS:
        if (source := getattr(rule, field)) is not None:
            try:
                _compile(source)
            except RuntimeError as error:
                raise _bad(rule, field, str(error).splitlines()[0]) from None


def evaluate(rule: Rule, field: str, expected: type, **variables: Json) -> Any:
    """The value of one of the rule's expressions, or None if the rule lacks that one."""
    if (source := getattr(rule, field)) is None:
        return None
    try:
        result = _compile(source).eval(data=variables)
        value = result.plain_value()
    except RuntimeError as error:  # such as for more than 10,000 steps of a loop
        raise _bad(rule, field, str(error)) from None
    if result.type().name() == "ERROR":
        raise _bad(rule, field, str(value))
    if type(value) is not expected:
        raise _bad(rule, field, f"it gave {value!r}, which is no {expected.__name__}")
    return value


def _bad(rule: Rule, field: str, cause: str) -> BadRule:
    return BadRule(f"the rule for {rule.kind} fails in {to_camel(field)}: {cause[:MAX_ERROR]}")


@cache
def _compile(source: str) -> "cel.Expression":
    return _environment().compile(source)


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    def annotated(obj: Json) -> bool:
        return asks_for_group((obj.get("metadata") or {}).get("annotations") or {})

    def count_indexes(text: str) -> int:
        ranges = (each.split("-") for each in text.split(",") if each)
        return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)

    number, anything = cel.Type.INT, cel.Type.DYN
    functions = [
        cel.FunctionDecl(name, [cel.Overload(name, result, parameters, impl=function)])
        for name, result, parameters, function in (
            ("min", number, [number, number], min),
            ("max", number, [number, number], max),
            ("sum", number, [cel.Type.List(anything)], sum),
            ("countIndexes", number, [cel.Type.STRING], count_indexes),
            ("annotated", cel.Type.BOOL, [cel.Type.Map(cel.Type.STRING, anything)], annotated),
        )
    ]
    return cel.NewEnv(
        variables=dict.fromkeys(("owner", "pod", "group"), anything),
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            cel.CelExtension("malleo", functions),
        ],
    )
