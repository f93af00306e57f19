import numpy as np
import pytest

from kimport.data.inputs import open_files
from kimport.data.options import ReadOptions, Slot
from kimport.errors import InputError

VALUES = [[1.5, -2.0, 1234.25], [4.0, 0.125, 6.0]]
THREE = Slot("x", (None, 3))


@pytest.fixture
def read(tmp_path):
    def read(text, slot=THREE, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        (dataset,) = open_files([path], [slot], ReadOptions(**options))
        values = dataset.read()
        assert values.shape == dataset.shape
        return values.tolist()

    return read


SAME_TABLE = {
    "clean": "1.5,-2,1234.25\n4,0.125,6\n",
    "no final newline": "1.5,-2,1234.25\n4,0.125,6",
    "header": "a,b,c\n1.5,-2,1234.25\n4,0.125,6\n",
    "title": "Run 7, December\nExported,2024\n\na,b,c\n1.5,-2,1234.25\n4,0.125,6\n",
    "padded title": "Run 7,,\n,,\na,b,c\n1.5,-2,1234.25\n4,0.125,6\n",
    "byte order mark": "\ufeff1.5,-2,1234.25\n4,0.125,6\n",
    "CRLF": "a,b,c\r\n1.5,-2,1234.25\r\n4,0.125,6\r\n",
    "CR": "1.5,-2,1234.25\r4,0.125,6\r",
    "blank rows": "\n1.5,-2,1234.25\n\n  \n4,0.125,6\n\n",
    "tabs": "1.5\t-2\t1234.25\n4\t0.125\t6\n",
    "spaces": "# from savetxt 3\n 1.5  -2 1234.25\n 4 0.125 6\n",
    "semicolons": "1.5;-2;1234.25\n4;0.125;6\n",
    "decimal commas": "sep=;\na;b;c\n1,5;-2;1234,25\n4;0,125;6\n",
    "decimal commas without a header": "1,5;-2,0;1234,25\n4,0;0,125;6,0\n",
    "quoted decimal commas": '"1,5",-2,"1234,25"\n4,"0,125",6\n',
    "thousands": '1.5,-2,"1,234.25"\n4,0.125,6\n',
    "German thousands": "1,5;-2;1.234,25\n4;0,125;6\n",
    "French thousands": "1,5;\u22122;1\u202f234,25\n4;0,125;6\n",
    "trailing commas": "1.5,-2,1234.25,\n4,0.125,6,\n",
    "empty first column": ",a,b,c\n,1.5,-2,1234.25\n,4,0.125,6\n",
    "pandas index": ",0,1,2\n0,1.5,-2,1234.25\n1,4,0.125,6\n",
    "row names": "id,a,b,c\nfirst,1.5,-2,1234.25\nsecond,4,0.125,6\n",
    "R": '"a" "b" "c"\n"1" 1.5 -2 1234.25\n"2" 4 0.125 6\n',
    "R with row names": "a,b,c\nfirst,1.5,-2,1234.25\nsecond,4,0.125,6\n",
    "comments": "# Run 7\n# a,b,c\n1.5,-2,1234.25\n# 1,2,3\n4,0.125,6\n",
    "title without a header": "Run 7\n1.5,-2,1234.25\n4,0.125,6\n",
    "bars": "a | b | c\n1.5 | -2 | 1234.25\n4 | 0.125 | 6\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_table_as_people_save_it_equals_the_clean_one(read, text):
    assert read(text) == VALUES


def test_the_short_header_of_r_names_the_columns_after_the_first(read, tmp_path):
    assert read("c,a,b\n1,6,4,5\n", columns=("a", "b", "c")) == [[4, 5, 6]]
    (tmp_path / "first.csv").write_text("a,b,c\nx,1,2,3\n")
    (joined,) = open_files([tmp_path / "first.csv", tmp_path / "table.csv"], [THREE], ReadOptions())
    assert joined.read().tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,oops,3\n4,5,6\n", "row 1: column 2 is 'oops'"),
        ("oops,2,3\n4,5,6\n", "row 1: column 1 is 'oops'"),
        ("NA,NA,NA\n4,5,6\n", r"row 1: column 1 has no value \('NA'\)"),
        ("a,b,c\n1,2,3\n\n4,,6\n", "row 4: column 2 has no value"),
        ("1,2\n4,5,6\n7,8,9\n", "row 1: column 3 has no value"),
        ("1,2,3\n4,5,6\n7,8,9,10\n", "row 3: it has 4 cells"),
        ("1,2,3\n4,5,6\nTotal,7,9\n", "row 3: column 1 is 'Total'"),
        ("0,1,2\n4.5,5,6\n", "row 1: .* may be a header"),
        ("1.234;2;3\n", "row 1: '1.234' is ambiguous"),
        ("1\t2\t3\n1,234\t2\t3\n", "row 2: '1,234' is ambiguous"),
        ("1,5;2;3\n2.5;2;3\n", "row 2: column 1 is '2.5', but .* decimal comma"),
        ("1_0,2,3\n1,2,3\n", "row 1: column 1 is '1_0'"),
        ("1,2,3,4\n", "4 columns of values, but 'x' is \\(batch, 3\\)"),
        ("a,b,c\n", "has no rows"),
        ("a,b,c\n,,\n1,2,3\n", "row 2: column 1 has no value"),
        (",,\n1,2,3\n", "row 1: column 1 has no value"),
        ("1,2,3\n,,\n", "row 2: column 1 has no value"),
        ('1,2,3\n""\n4,5,6\n', "row 2: column 2 has no value"),
        ("a,b,c\nx,y,z\n1,2,3\n", "row 2: column 1 is 'x'"),
        ("a,b,c\n1,2,3\na,b,c\n", "row 3: column 1 is 'a'"),
        ("first,,,\nsecond,1,2,3\n", "row 1: column 2 has no value"),
        ('1,2,3\n"4,5,6\n7,8,9\n', "row 2: a cell does not end"),
        ("Größe,b,c\n1,2,3\n".encode("cp1252"), "--encoding cp1252"),
        ("\n\n", "has no rows"),
        ("1,2,3\n".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_row_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("0,1,2\n4,5,6\n", skip_rows=0) == [[0, 1, 2], [4, 5, 6]]
    assert read("0,1,2\n4,5,6\n", skip_rows=1) == [[4, 5, 6]]
    assert read("1.234;2;3\n", decimal="point") == [[1.234, 2, 3]]
    assert read("1.234;2;3\n", decimal="comma") == [[1234, 2, 3]]
    assert read("1,2,3\n".encode("utf-16"), encoding="utf-16") == [[1, 2, 3]]


def test_columns_are_chosen_by_name_or_number(read):
    text = "Title\na,kind,b,c\n1,cat,2,3\n4,dog,5,6\n"
    assert read(text, columns=("c", "a", "b")) == [[3, 1, 2], [6, 4, 5]]
    assert read(text, columns=("1", "3-4")) == [[1, 2, 3], [4, 5, 6]]


def test_decimal_commas_are_not_guessed_from_two_columns(read):
    with pytest.raises(InputError, match="--decimal comma"):
        read("1,5\n2,25\n", Slot("x", (None, 1)))
    assert read("1,5\n2,25\n", Slot("x", (None, 1)), decimal="comma") == [[1.5], [2.25]]
    assert read("1,5\n2,25\n", Slot("x", (None, 2))) == [[1, 5], [2, 25]]


@pytest.mark.parametrize(
    ("slot_shape", "text", "shape"),
    [
        ((None, 2, 2, 1), "1,2,3,4\n5,6,7,8\n", (2, 2, 2, 1)),
        ((None, 2, 4), "1,2,3,4\n5,6,7,8\n", (1, 2, 4)),
        ((None, None, 4), "1,2,3,4\n5,6,7,8\n", (1, 2, 4)),
        ((None, None, 1), "1,2,3,4\n5,6,7,8\n", (2, 4, 1)),
        ((None, 8), "1\n2\n3\n4\n5\n6\n7\n8\n", (1, 8)),
    ],
)
def test_rows_are_flattened_examples_unless_the_table_is_one(read, slot_shape, text, shape):
    assert read(text, Slot("x", slot_shape)) == np.arange(1, 9).reshape(shape).tolist()


def test_a_header_feeds_several_inputs_by_name(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text('town;age;unused\n"Rome; Italy";31,5;x\nOslo;40;y\n')
    age, town = open_files([path], [Slot("age", (None, 1)), Slot("town", (None,), "string")])
    assert age.read().tolist() == [[31.5], [40]]
    assert town.read().tolist() == ["Rome; Italy", "Oslo"]


def test_lines_of_text_keep_their_places(read):
    text = Slot("text", (None, 1), "string")
    assert read("\ufeffa, b\r\n\r\nçé\r\n\r\n", text, "lines.txt") == [["a, b"], [""], ["çé"]]
    assert read('id,review\n1,"a, b"\n', text, columns=("review",)) == [["a, b"]]
    with pytest.raises(InputError, match="--encoding"):
        read("çé".encode("cp1252"), text, "lines.txt")
    with pytest.raises(InputError, match="header cannot be told from data"):
        read("review\ngood\n", text)


TEXT = Slot("text", (None,), "string")


@pytest.mark.parametrize("last", ["e", 'e"'])
def test_a_stray_quote_joins_no_rows(read, last):
    table = f'id\ttext\n1\ta\n2\t"b\n3\tc\n4\td\n5\t{last}\n'
    with pytest.raises(InputError, match=r"row 3: .*--quotes text"):
        read(table, TEXT, "reviews.tsv")
    assert read(table, TEXT, "reviews.tsv", quotes="text") == ["a", '"b', "c", "d", last]


def test_a_quoted_cell_may_span_lines(read):
    assert read('id,text\n1,"a\nb"\n', TEXT) == ["a\nb"]
    assert read('id\ttext\n1\t"a\nb"\n', TEXT, "reviews.tsv", quotes="csv") == ["a\nb"]


def test_every_text_is_an_example(read):
    assert read('text\n""\ntext\n\n# one\nlast\n', TEXT) == ["", "text", "", "# one", "last"]
    assert read("id,text\n1,\n,\nid,text\n", TEXT) == ["", "", "text"]
    assert read("good\ntext\nbad\n", TEXT, skip_rows=0) == ["good", "text", "bad"]
    with pytest.raises(InputError, match="row 1: it is above the header in row 2"):
        read("good\ntext\nbad\n", TEXT)


def test_a_gap_in_one_column_of_numbers_is_an_error(read):
    with pytest.raises(InputError, match="row 3: column 1 has no value"):
        read("age\n51\n\n40\n", Slot("x", (None, 1)))


@pytest.mark.parametrize("cell", ["-0", "-0.0", ".5", "+1", "1e999", "4.9e-324", "0.1", "9007199254740993"])
def test_a_number_is_the_one_that_python_reads(read, cell):
    assert repr(read(f"a,b,c\n{cell},2.5,3\n")) == repr([[float(cell), 2.5, 3.0]])


def test_long_ids_keep_their_digits(read):
    ids, long = Slot("x", (None, 2), "int64"), 2**62 + 1
    assert read(f"{long},7\n", ids) == read(f"{long}.0,7e0\n", ids) == [[long, 7]]
    assert read(f"[[{long}, 7.0]]", ids, "ids.json") == [[long, 7]]
    for cell in ("1.5", "nan", str(2**63)):
        with pytest.raises(InputError, match=r"row 1: column 2 .* whole numbers"):
            read(f"3,{cell}\n", ids)


@pytest.mark.parametrize(("mark", "skip_rows"), [("", None), ("", 1), ("# ", None)])
def test_tables_are_joined_by_their_headings(tmp_path, mark, skip_rows):
    jan, feb, mar = (tmp_path / name for name in ("jan.csv", "feb.csv", "mar.csv"))
    for path, text in ((jan, "a,b,c\n1,2,3"), (feb, "C,a,b\n6,4,5"), (mar, "a,b,d\n7,8,9")):
        path.write_text(mark + text)
    options = ReadOptions(skip_rows=skip_rows)
    assert open_files([jan, feb], [THREE], options)[0].read().tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(InputError, match=r"a, b, c, but .* has a, b, d"):
        open_files([jan, mar], [THREE], options)
