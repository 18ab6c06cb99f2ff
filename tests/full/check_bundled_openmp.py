"""The package under test is a wheel that auditwheel has repaired."""

import re

from processes import run


def test_its_only_openmp_runtime_is_the_renamed_one():
    mapped = set(re.findall(r"\S*libgomp\S*", run("print(open('/proc/self/maps').read())")))
    assert len(mapped) == 1
    assert re.search(r"/fastnn\.libs/libgomp-\w+\.so", mapped.pop())
