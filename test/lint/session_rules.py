"""Checks the two rules of src/session: run BUILD-DIRECTORY COMPILER-FLAG...

Its layers call only downward, but for the functions in callbacks.h. And each part of a client is
written only by the module whose header declares it.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SESSION = ROOT / "src/session"
LAYERS = ["state", "client", "exec", "fast", "login", "session"]
SOURCES = sorted(SESSION.rglob("*.c"))


def output(command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def upward_calls(build):
    callbacks = set(re.findall(r"(\w+)\(", (SESSION / "callbacks.h").read_text()))
    defined, used = {}, []
    for source in SOURCES:
        for line in output(["nm", "-g", build / source.relative_to(ROOT).with_suffix(".o")]).split(
            "\n"
        )[:-1]:
            kind, name = line.split()[-2:]
            if kind == "U":
                used.append((source, name))
            else:
                defined[name] = source
    for source, name in used:
        target = defined.get(name, source)
        if LAYERS.index(target.parent.name) > LAYERS.index(source.parent.name):
            if name not in callbacks or source.parent.name == "state":
                yield f"{source.relative_to(ROOT)}: calls {name}, of {target.relative_to(ROOT)}"


def find_parts():
    """struct client, and each of the session's structures that lies within it, with its module."""
    declared = {
        name: (header, body)
        for header in SESSION.rglob("*.h")
        for name, body in re.findall(r"^struct (\w+) {\n(.*?)^};", header.read_text(), re.M | re.S)
    }
    parts, wanted = {}, ["client"]
    for name in wanted:
        if name in declared:
            parts[name] = declared[name][0].with_suffix("")
            wanted += re.findall(r"^    struct (\w+) \w+[;,]", declared[name][1], re.M)
    return parts


def matcher(part, module, parts):
    """Assignments to the part's fields, and pointers to them that would allow one."""
    field = f'memberExpr(member(hasDeclContext(recordDecl(hasName("{part}")))))'
    # A part within a part is passed to its own module, and src/net and src/route have theirs.
    whole = ", ".join(f'"{name}"' for name in [*parts, "stream", "route_client"])
    plain = f"expr({field}, unless(hasType(recordDecl(hasAnyName({whole})))))"
    to_const = "pointsTo(isConstQualified())"
    read_only = f"anyOf(hasType({to_const}), hasParent(implicitCastExpr(hasType({to_const}))))"
    return f"""match expr(
        unless(isExpansionInFileMatching("/{module.parent.name}/{module.name}[.][ch]$")),
        anyOf(
            binaryOperator(isAssignmentOperator(), hasLHS(ignoringParens({field}))),
            unaryOperator(hasAnyOperatorName("++", "--"), hasUnaryOperand({field})),
            unaryOperator(hasOperatorName("&"), hasUnaryOperand({plain}), unless({read_only})),
            implicitCastExpr(hasCastKind("CK_ArrayToPointerDecay"), hasSourceExpression({field}),
                             hasParent(callExpr(unless(callee(functionDecl(isVariadic()))))),
                             unless({read_only}))))""".replace("\n", " ")


def foreign_writes(build, flags):
    parts = find_parts()
    commands = [f"-c={matcher(part, module, parts)}" for part, module in parts.items()]

    def query(source):
        text = output(["clang-query", *commands, source, "--", *flags, "-w"], cwd=build)
        assert len(re.findall(r"^\d+ match(es)?\.$", text, re.M)) == len(parts), text
        return re.findall(r'^(\S+): note: "root" binds here\n\s*(.*)', text, re.M)

    with ThreadPoolExecutor(2) as pool:
        for place, line in sorted({hit for hits in pool.map(query, SOURCES) for hit in hits}):
            yield f"{place}: writes to another module's part of a client: {line}"
    for source in SOURCES:
        if source.name != "output.c" and re.search(
            r"\b(c|client)->stream\.out", source.read_text()
        ):
            yield f"{source.relative_to(ROOT)}: reaches a client's output other than by output.h"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    faults = [*upward_calls(directory), *foreign_writes(directory, sys.argv[2:])]
    sys.exit("\n".join(faults) or None)
