"""Doxygen's input filter: prints a header without its internals, keeping the line numbers."""

import re
import sys
from pathlib import Path

# Public classes get public members from these.
BASES = "BasicRegion|Handle|HostMemory|QueuePairBase|Request|SliceSource"
BASE = re.compile(
    rf"^(?:(?:///|template).*\n)*class (?:{BASES})\b[^;\n]*\n(?:.*\n)*?\}};\n", re.MULTILINE
)
INTERNAL_NAMESPACE = re.compile(
    r"^(namespace (?:\S*::)?(?:detail|async_detail|group) \{\n)"
    r"(.*\n(?=\}$)|(?:.*\n)*?(?=\}  // namespace))(.*)",  # One of a single line ends bare.
    re.MULTILINE,
)
# Doxygen knows nothing of the standard's templates, and so cannot place their specializations.
STD_SPECIALIZATION = re.compile(r"^template <.*\n(?:struct|inline constexpr bool) std::.*;$", re.MULTILINE)


def only_bases(namespace: re.Match[str]) -> str:
    opening, body, closing = namespace.groups()
    kept = "".join(BASE.findall(body))
    shown = opening + kept + closing if kept else ""
    return shown + "\n" * (namespace[0].count("\n") - shown.count("\n"))


def public_part(header: str) -> str:
    header = header.replace("::inline VERBENA_ASIO_NAMESPACE", "")
    header = STD_SPECIALIZATION.sub("\n", header)
    return INTERNAL_NAMESPACE.sub(only_bases, header)


if __name__ == "__main__":
    print(public_part(Path(sys.argv[1]).read_text()), end="")
