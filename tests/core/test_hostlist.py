import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.hostlist import compress_counts, compress_hostlist, expand_counts, expand_hostlist


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("login.example.org", "login.example.org"),
        ("a,b c", "a b c"),
        ("n[8-11]", "n8 n9 n10 n11"),
        ("n[1-2,10]", "n1 n2 n10"),
        ("n[08-09,100],gpu3", "n08 n09 n100 gpu3"),
        ("n[098-101]", "n098 n099 n100 n101"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("gpu[1-2]-ib", "gpu1-ib gpu2-ib"),
    ],
)
def test_names_are_expanded_in_order(text, names):
    assert expand_hostlist(text) == names.split()


@pytest.mark.parametrize("text", ["n[1-3", "n1]", "n[3-1]", "n[]", "n[a-c]", "n[[1]]", "n[1,]"])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(ValueError, match="host list"):
        expand_hostlist(text)


def test_what_slurm_compresses_expands_to_the_same_names(slurm):
    hosts = st.builds(
        "{0}{1:0{2}}".format, st.sampled_from(["n", "r1c", "gpu-"]), st.integers(0, 12), st.integers(1, 3)
    )

    @given(st.lists(hosts, min_size=1, unique=True).map(sorted))
    def check(names):
        assert expand_hostlist(slurm.run("scontrol", "show", "hostlist", ",".join(names))) == names

    check()


def test_counts_are_repeated():
    assert expand_counts("4(x2),2,128(x1)") == [4, 4, 2, 128]


STEMS, NUMBERS = ["n", "gpu-", "a1b", "10.0.0."], ["", "0", "1", "2", "02", "03", "9", "09", "10", "11"]


@given(st.lists(st.sampled_from([stem + number for stem in STEMS for number in NUMBERS])))
def test_a_compressed_list_expands_to_the_same_names(names):
    assert expand_hostlist(compress_hostlist(names)) == names


def test_lists_are_compressed_as_by_slurm():
    assert compress_hostlist(["n08", "n09", "n10", "n12", "gpu3"]) == "n[08-10,12],gpu3"
    assert compress_counts([4, 4, 2]) == "4(x2),2"
