import pytest

from tidegate.drivers import NodeTag


@pytest.mark.parametrize("tag", [NodeTag("0", 0), NodeTag("f" * 32, 2**64 - 1)])
def test_a_tag_is_a_dns_label_that_parses_back(tag):
    assert len(str(tag)) <= 63
    assert NodeTag.parse(str(tag)) == tag


@pytest.mark.parametrize(
    "name",
    ["web", "tidegate-ab", "tidegate-AB-1", "tidegate-ab-01", "tidegate-ab-1\n", f"tidegate-ab-{2**64}"],
)
def test_other_names_are_not_tags(name):
    assert NodeTag.parse(name) is None


@pytest.mark.parametrize(("scope", "lease"), [("", 1), ("../a", 1), ("a" * 33, 1), ("a", -1), ("a", 2**64)])
def test_a_tag_that_would_not_parse_back_is_refused(scope, lease):
    with pytest.raises(ValueError, match=r"a (scope|lease number) is"):
        NodeTag(scope, lease)
