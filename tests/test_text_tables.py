"""Text tables as people type and save them, and matrices as they print them."""

import numpy as np
import pandas as pd
import pytest
import uproot

import mach3py
from mach3py import UserError
from mach3py.config.fields import TableSpec
from mach3py.config.tables import read_edges, read_table, read_text

ROWS = [[0.5, 1], [-1.5, 2.5e-3]]


@pytest.fixture
def table(tmp_path):
    def read(text, **keys):
        (tmp_path / "t.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(TableSpec(file=tmp_path / "t.txt", **keys)).tolist()

    return read


@pytest.mark.parametrize("separator", [",", ", ", " ; ", "\t", " \t  ", " "])
@pytest.mark.parametrize(
    "form",
    [
        "\ufeffx|w\r\n0.5|1\r\n-1.5|2.5e-3",
        "x|w\r0.5|1\r-1.5|2.5e-3\r",
        "# made; by, hand\nx|w # names\n\n0.5|1 # one, two\n  # 7|8\n \n-1.5|2.5E-03\n\n",
        "# x|w\n0.5|1\n-1.5|2.5e-3\n",
        "NOvA 2020\nfar detector, run 3; table II\n\nx|w\n0.5|1\n-1.5|2.5e-3\n",
        "Report|\n|\nx|w|\n0.5|1|\n-1.5|2.5e-3|\n|\n",
        "x|w\nGeV|[1/s]\n---|---\n0.5|1\n-1.5|2.5e-3\n",
        '"x"|"w"\n"0.5"|"1"\n"-1.5"|"2.5e-3"\n',
        "name|x|w|note\na|0.5|1|fine\nb|-1.5|2.5e-3|poor\n",
    ],
)
def test_forms(table, separator, form):
    text = form.replace("|", separator)
    assert (table(text), table(text, name="w")) == (ROWS, [1, 2.5e-3])


@pytest.mark.parametrize("title", ["", "Counts of run 3, 2020\n", "sep=;\n", "A table of 2 rows\n\n"])
def test_a_title_above_bare_numbers(table, title):
    assert table(f"{title}0.5 1\n-1.5 2.5e-3\n") == table(f"{title}0.5;1\n-1.5;2.5e-3\n") == ROWS
    assert table(f"{title}3\n0\n12\n") == [[3], [0], [12]]


def test_numbers_come_back_exactly_from_numpy_and_pandas(table, tmp_path):
    """An event on a bin's edge must stay there."""
    numbers = np.random.default_rng(1).lognormal(0, 9, (300, 3))
    np.savetxt(tmp_path / "n.txt.gz", numbers, header="a b c")
    assert read_text(tmp_path / "n.txt.gz")["c"].tolist() == numbers[:, 2].tolist()
    assert table(pd.DataFrame(numbers).to_csv()) == numbers.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x w y\n1 2 3\n4 6\n7 8 9\n", "line 3 has 2 value"),
        ("x,w\n1,2,3\n4,5\n6,7\n", "line 2 has 3 value"),
        ("3 3\n1 0 0\n0 1 0\n0 0 1\n", "line 1 has 2 value"),
        ("x;w\n0,5;1,5\n", "line 2: '0,5' is not a number; .* decimal point"),
        ("0,5\t1,5\n", "'0,5' is not a number"),
        ("1.0D-03 2\n", "'1.0D-03' is not a number"),
        ("x,w\n1,2\n3,4\nx,w\n5,6\n", "line 4: 'x' is not a number"),
        ("x,w\nabout 1,2\n3,4\n5,6\n", "line 2: 'about 1'"),
        ("n/a,2\n3,4\n5,6\n", r"missing value or NaN at \[0, 0\]"),
        (",1,2\n3,4,5\n6,7,8\n", r"missing value or NaN at \[0, 0\]"),
        ("x,w\n#DIV/0!,2\n3,4\n", "line 2 holds the spreadsheet error"),
        ("x,x\n1,2\n", "two columns are called x"),
        ("dchi2,x\n1,2\n", "put the variables first"),
        ("# nothing\n", "no numbers"),
        ("µ,w\n1,2\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_nothing_is_guessed_or_dropped(table, text, message):
    with pytest.raises(UserError, match=f"t.txt.*{message}"):
        table(text)


def test_a_histogram_gives_its_edges_where_edges_are_asked_for(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = np.array([3.0, 7]), np.array([0, 1, 5.0])
    spec = TableSpec(file=tmp_path / "h.root")
    assert (read_table(spec).tolist(), read_edges(spec).tolist()) == ([3, 7], [0, 1, 5])


def correlated(matrix, names):
    parameters = {name: {"gaussian": {"mean": 0}} for name in names}
    return mach3py.load({"parameters": parameters, "correlations": [{"parameters": names, "covariance": matrix}]})


def test_a_matrix_with_names_is_matched_by_name(tmp_path):
    matrix = pd.DataFrame([[4, 1, 0], [1, 1, 0.2], [0, 0.2, 9]], list("abc"), list("abc"))
    matrix.to_csv(tmp_path / "c.csv")
    found = correlated(tmp_path / "c.csv", ["c", "b"]).log_prior({"b": 1, "c": 2})
    assert found == pytest.approx(-np.array([1, 2]) @ np.linalg.solve(matrix.iloc[1:, 1:], [1, 2]) / 2)


@pytest.mark.parametrize("form", ["%.6g", "%.3g", "%.5f"])
@pytest.mark.parametrize("rank", [4, 40])
def test_a_printed_covariance_gives_the_prior_that_was_meant(tmp_path, form, rank):
    rng, names = np.random.default_rng(rank), [f"p{i}" for i in range(20)]
    exact = (factor := rng.normal(0, 0.1 / rank**0.5, (20, rank))) @ factor.T
    np.savetxt(tmp_path / "c.txt", exact * rng.normal(1, 1e-4, exact.shape), form)
    tracker = correlated(tmp_path / "c.txt", names).parameters
    draws = tracker.draw(rng, 100_000)
    found = np.cov([tracker.value(tracker.meaning(name), draws) for name in names])
    assert abs((found - exact) / np.sqrt(np.outer(np.diag(exact), np.diag(exact)))).max() < 0.02


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0, 0], [0.3, 1, 0], [0, 0, 1]], "not symmetric"),
        ([[1, 0.9, 0.9], [0.9, 1, 0.5], [0.9, 0.5, 1]], "impossible"),
        ([[1, 0, 0], [0, 0, 0], [0, 0, 1]], r"0 at \[1, 1\]"),
    ],
)
def test_more_than_rounding_is_refused(matrix, message):
    with pytest.raises(UserError, match=message):
        correlated(matrix, list("abc"))
