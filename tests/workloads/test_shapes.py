import numpy as np
import pytest
from support import cases

from flopwatch import InputError
from flopwatch.report.tables.gemm import Shape
from flopwatch.workloads.gemm import WORKLOAD
from flopwatch.workloads.shapes import SETS, parse_shapes

WANTED = [(64, 2048, 1760, "NT"), (35, 8457, 512, "NN")]
PLAIN = "m,n,k,op\n64,2048,1760,NT\n35,8457,512,NN\n"


def read(tmp_path, data):
    path = tmp_path / "my shapes, v2.csv"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return parse_shapes(str(path))


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,\n")),
        *(PLAIN.replace(",", mark) for mark in (";", "\t", " , ", "  ")),
        "sep=;\n" + PLAIN.replace(",", ";").replace("2048", "2048,0"),
        "Größen für 2026, Version 2\n\n".encode("cp1252") + PLAIN.encode(),
        'note,OP,K,N,M\n"a, b",nt,1760,2048.0,64\n,,512,8457,35\n',
        ",m,n,k,op\n0,64,2048,1760,NT\n1,35,8457,512,NN\n",
        "64,2048,1760,NT\n# the other\n35,8457,512\n",
        "Our layers\n64,2048,1760,NT\n35,8457,512,NN",
        PLAIN + PLAIN,
        "My gemm shapes\n64 2048 1760 NT\n35 8457 512 NN\n",
        "name,m,n,k,op\nS,64,2048,1760,NT\nT,35,8457,512,\n",
        PLAIN + "#8,16,24,NN\n",
        "# m n k op count\n64 2048 1760 NT 8\n35 8457 512 NN 2\n",
        "# sorted by k, then m and n\n64,2048,1760,NT\n35,8457,512\n",
        "group,m,n,k,op\n2,64,2048,1760,NT\n3,35,8457,512,NN\n",
        "# m n k op\n1 64 2048 1760 NT\n2 35 8457 512 NN\n",
        "batch,m,n,k,op\n1,64,2048,1760,NT\n1,35,8457,512\n",
        "m,n,k,op,transB\n64,2048,1760,NT,1\n35,8457,512,NN,0,\n",
        "m,n,k,op,count,note\n64,2048,1760,NT,3\n35,8457,512,NN\n",
        "64x2048x1760:NT\n# the other\n35\N{MULTIPLICATION SIGN}8457X512\n",
        "Our layers\n64x2048x1760:NT,35x8457x512\n",
        'm,n,k,op,note\n64,2048,1760,NT,"two\nlines"\n35,8457,512,NN\n',
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    assert read(tmp_path, data) == WANTED


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("m,n,k\n1,2,3\n4,0,6\n", "line 3: n is '0'"),
        ("m,n,k\n-1,2,3\n", "line 2: m is '-1'"),
        ("-1,2,3\n1,2,3\n", "line 1: m is '-1'"),
        ("m,n,k\n1,2.5,3\n", "whole number"),
        ("m;n;k\n1;2.000;3\n", "decimals or for thousands"),
        ("m,n,k\n1,2,048,3\n", "more cells than the header"),
        ("m,n,k\n1,2\n", "k is missing"),
        ("m,n,k,op\n1,2,3,NX\n", "op is 'NX'"),
        ("m,n,op\n1,2,NN\n", "no column k"),
        ("m,n,k,m\n1,2,3,4\n", "two columns called m"),
        ("m,n,k,a_t,b_t\n1,2,3,true,false\n", "unknown convention"),
        ("rows,depth,columns\n1,2,3\n", "header has no m, n and k"),
        ("0,64,64,64\n", "more than three numbers"),
        ("m,n,k\n1,2,3\n#REF!,2,3\n", "line 3: m is '#REF!'"),
        ("m,n,k,kind\n1,2,3,NT\n", "name its column op"),
        ("m,n,k,op(A),op(B)\n1,2,3,CUBLAS_OP_T,CUBLAS_OP_N\n", r"column op\(a\) seems"),
        ("m,n,k,x,y\n1,2,3,CUBLAS_OP_T,CUBLAS_OP_N\n", "TN looks like an op"),
        ("m,n,k,trans_x\n1,2,3,0\n1,2,3,1\n", "line 3: the column trans_x"),
        ("m,n,k,a_layout\n1,2,3,col\n", "column a_layout"),
        ("B,M,N,K\n1,1,2,3\n8,1,2,3\n", "line 3: the column b is 8"),
        ("m,n,k,Batch Count\n1,2,3,2\n", "column batch count is 2"),
        ("name,m,n,k\nfc,1,2,3\nTotal,1,2,3\n", "line 3: it is labelled Total"),
        ("name,m,n,k\nsum,1,2,3\nfc,3,2,3\nMean,2,2,3\n", "line 4: it is labelled Mean"),
        ("id,m,n,k,count\n64,32,16,8\n", "fewer cells than the header"),
        ("layer name m n k count\nfc1 64 32 16 8\n", "fewer cells than the header"),
        ("name m n k note\nfc 1 64 32 16 big\n", "more cells than the header"),
        ("# k n m\n1,2,3\n", "header has no m, n and k"),
        ("8x8x8\n64,32,16\n", "line 2: it has more than shapes"),
        ("m,n,k\n1.23E+05,2,3\n", "whole number"),
        ("m,n,k,first,second\n1,2,3,N,T\n", "line 2: NT looks like an op"),
        ("m,n,k,lhs_transposed\n1,2,3,1\n", "unknown convention"),
        ("m,n,k,tA,tB\n1,2,3,0,1\n", "unknown convention"),
        ("1,2,3,,NT\n", "line 1: NT looks like an op"),
        ("K dim,N dim,M dim\n1,2,3,NT\n", "header has no m, n and k"),
        ('m,n,k,note\n1,2,3,"5 inch\n4,5,6,x\n', "line 2: a quote runs over other shapes"),
        ("id,m,n,k\n#1,1,2,3\n2,4,5,6\n", "line 2: its # could begin a label or a comment"),
        ("m,n,k\n", "no shapes"),
        ("", "no shapes"),
        (b"PK\x03\x04\xff\xfe\x81\x00", "workbook.*save the sheet as CSV"),
        (b"\x7fELF\xff\xfe\x81\x00", "not a text file"),
        pytest.param("1,1,1\n" * 100_001, "more than 100,000 rows", id="long"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, data, words):
    with pytest.raises(InputError, match=words) as raised:
        read(tmp_path, data)
    assert "my shapes, v2.csv" in str(raised.value)


@pytest.mark.parametrize("style", [{}, {"fmt": "%d"}, {"fmt": "%d", "delimiter": "\t"}])
def test_what_numpy_saves(tmp_path, style):
    header = style.get("delimiter", " ").join(["m", "n", "k", "count"])
    np.savetxt(tmp_path / "s.txt", [[64, 32, 16, 8]], header=header, **style)
    assert parse_shapes(str(tmp_path / "s.txt")) == [(64, 32, 16, "NN")]


def test_a_column_of_dtypes_holds_unless_others_are_given(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("m,n,k,dtype\n1,2,3,FP16\n1,2,3,torch.bfloat16\n4,5,6,\n4,5,6,float32\n")

    def found(**axes):
        return [(case["m"], case["dtype"]) for case in cases(WORKLOAD, shape=path, **axes)]

    assert found() == [(1, "float16"), (1, "bfloat16"), (4, "float32")]
    path.write_text("m,n,k,dtype\n1,2,3,int4\n1,2,3,half\n")
    assert found(dtype="float64") == [(1, "float64")]
    with pytest.raises(InputError, match="line 2: dtype is 'int4'"):
        found()


def test_one_line_says_which_columns_were_used(cli, tmp_path):
    (tmp_path / "s.csv").write_text(",K,N,M,dtype,calls\n0,4,5,6,float64,9\n")
    quick = ("--device", "cpu", "--backend", "numpy", "--budget", "0.005", "--format", "csv")
    done = cli("run", "gemm", "--shapes", "s.csv", *quick)
    line = "flopwatch: s.csv: used the columns m, n, k, dtype; ignored column 1, calls."
    assert done.stderr.splitlines().count(line) == 1
    assert "float64" in done.stdout


def test_lists():
    assert parse_shapes("64x2048x1760:nt, 512,512") == [WANTED[0], (512, 512, 512, "NN")]


@pytest.mark.parametrize(
    "spec", ["", "0", "8x8", "8x-8x8", "8:XX", "8:", "8,", "deepbnch", "gone.csv", "1e3"]
)
def test_bad_lists(spec):
    with pytest.raises(InputError, match="--shapes"):
        parse_shapes(spec)


def test_named_sets():
    counts = {name: len(parse_shapes(name)) for name in SETS}
    assert (
        counts.items()
        >= {
            "deepbench": 78,
            "deepbench-training": 160,
            "deepbench-inference-server": 75,
            "deepbench-inference-device": 13,
        }.items()
    )
    assert sum(not Shape(*shape).aligned for shape in parse_shapes("deepbench")) == 22
    assert (16, 1760, 1760, "NT") in parse_shapes("deepbench-training")
