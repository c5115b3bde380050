"""What neither the compiler nor the linker checks."""

import collections
import re

from commands import ROOT


def test_no_two_headers_define_a_type_of_one_name():
    """The linker would silently give both the members of one."""
    places = collections.defaultdict(list)
    for header in [*ROOT.glob("src/**/*.h"), *ROOT.glob("include/**/*.h")]:
        text = header.read_text()
        spaces = tuple(re.findall(r"^namespace (\S+)", text, re.M))
        for name in set(
            re.findall(r"^(?:struct|class|enum class) (\w+)(?: final)? [:{]", text, re.M)
        ):
            places[spaces, name].append(header.name)
    assert len(places) > 100
    assert {name: headers for name, headers in places.items() if len(headers) > 1} == {}
