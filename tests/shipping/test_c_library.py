"""Objects and shared libraries, built into C and C++ programs and run."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import samples
from c_programs import C99, VALGRIND, run_c
from click.testing import CliRunner
from numpy.testing import assert_allclose

import stepwell
from stepwell.cli import main
from stepwell.runtime.loader import undefined_symbols

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(text, *arguments, status=0):
    result = CliRunner().invoke(main, ["compile", "-", *arguments], text, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def export_mlp(output, *arguments, sizes=(), seed=0):
    w0, w1, x, _ = samples.mlp_arrays(*sizes, seed=seed)
    np.savez("weights.npz", w0, w1)
    x.tofile("x.bin")
    export(samples.mlp(*sizes), "--bind", "weights.npz", "-o", output, *arguments)
    return stepwell.compile(
        samples.mlp(*sizes), bind="weights.npz", **({"cpu": "baseline"} if "--cpu" in arguments else {})
    )(x)


def call_mlp(name, threads=1, setup=""):
    upper = name.upper()
    return f"""{{
        static float x[{upper}_MAIN_IN0_COUNT], y[{upper}_MAIN_OUT0_COUNT];
        FILE *file = fopen("x.bin", "rb");
        CHECK(fread(x, sizeof x, 1, file) == 1 && fclose(file) == 0);
        {name}_context context;
        memset(&context, 0, sizeof context);
        CHECK({name}_main(&context, x, y) == {upper}_BAD_CONTEXT && {name}_main(NULL, x, y) == {upper}_BAD_CONTEXT);
        char *memory = (char *)malloc({upper}_WORKSPACE_BYTES + 1);
        context.workspace = memory + 1;
        context.pool = {name}_pool_create({threads});
        CHECK((context.pool == NULL) == ({threads} == 1));
        {setup}
        for (int i = 0; i < 3; i++) CHECK({name}_main(&context, x, y) == {upper}_OK);
        {name}_pool_destroy(context.pool);
        free(memory);
        fwrite(y, sizeof y, 1, stdout);
    }}"""


@pytest.mark.parametrize("library", ["model.o", "model.so"])
@pytest.mark.parametrize("threads", [1, 4])
def test_a_library_gives_the_bits_that_python_does(library, threads):
    expected = export_mlp(library, sizes=(96, 128, 256, 64))
    assert run_c(call_mlp("model", threads), library) == expected.tobytes()


@pytest.mark.parametrize("flags", [["-static"], ["-static", "-pthread"], ["-static-pie", "-fPIE", "-Wl,--gc-sections"]])
def test_a_pool_works_in_a_static_program(flags):
    expected = export_mlp("model.o", sizes=(96, 128, 256, 64))
    assert run_c(call_mlp("model", 4), "model.o", flags=flags) == expected.tobytes()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_cpp_too():
    expected = export_mlp("model.o")
    compiler = ["c++", "-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-x", "c++"]
    assert run_c(call_mlp("model"), "model.o", compiler=compiler) == expected.tobytes()


def test_a_small_library_is_small_and_needs_only_libc(monkeypatch):
    export_mlp("model.so")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        expected = export_mlp("model.o")
        assert "write a .o, which needs no tools" in export(samples.add("f32"), "-o", "other.so", status=1)
    assert max(Path(name).stat().st_size for name in ("model.o", "model.so")) < 64 << 10
    assert not list(Path().glob("other*")) + list(Path().glob(".*"))
    allowed = r"pthread_\w+|mem(set|cpy|move)|aligned_alloc|free|getpid|sched_yield|clock_gettime|_GLOBAL_OFFSET_TABLE_"
    assert all(re.fullmatch(allowed, name) for name in undefined_symbols(Path("model.o").read_bytes()))
    assert run_c(call_mlp("model"), "model.o", flags=["-static"]) == expected.tobytes()


def test_two_models_in_one_program():
    first = export_mlp("first.o")
    export(samples.add("2xf32"), "-o", "second.o", "--name", "other")
    body = """
        float x[2] = {1, 2}, y[2];
        char workspace[OTHER_WORKSPACE_BYTES];
        other_context context = {workspace, first_pool_create(2), NULL, NULL, NULL};
        CHECK(other_main(&context, x, x, y) == OTHER_OK && y[0] == 2 && y[1] == 4);
        other_pool_destroy(context.pool);"""
    assert run_c(call_mlp("first", 2) + body, "first.o", "second.o") == first.tobytes()


def test_external_weights_must_be_this_librarys():
    export_mlp("other.o", "--external-weights", sizes=(3, 24, 1024, 6), seed=1)
    expected = export_mlp("model.o", "--external-weights", sizes=(3, 24, 1024, 6))
    assert Path("model.o").stat().st_size < 24 * 1024 * 4 < Path("model.weights").stat().st_size
    setup = """
        static char weights[MODEL_WEIGHTS_BYTES] __attribute__((aligned(64)));
        const char *paths[] = {"other.weights", "model.weights"};
        for (int i = 0; i < 2; i++) {
            CHECK(model_main(&context, x, y) == MODEL_BAD_CONTEXT);
            file = fopen(paths[i], "rb");
            CHECK(fread(weights, sizeof weights, 1, file) == 1 && getc(file) == EOF && fclose(file) == 0);
            context.weights = weights;
        }"""
    assert run_c(call_mlp("model", setup=setup), "model.o") == expected.tobytes()


def test_state_donation_cancelling_failures_and_custom_calls():
    programs = {"count": samples.COUNTER, "donate": samples.DONATING, "loop": samples.LOOP}
    programs |= {"checked": samples.CHECKED, "custom": samples.CUSTOM_CALL}
    export("".join(text.replace("@main", f"@{name}") for name, text in programs.items()), "-o", "m.o")
    Path("triple.c").write_text(
        "int triple(float **b) { for (int i = 0; i < 3; i++) b[1][i] = 3 * b[0][i]; return 0; }"
    )
    body = r"""
        char workspace[M_WORKSPACE_BYTES], state[M_STATE_BYTES];
        int32_t step[2] = {1, 2}, total[2], cancel = 0, n = 6, reached;
        float x[4] = {1, 2, 3, 4}, y[4] = {10, 20, 30, 40};
        uint8_t off = 0;
        m_context context = {workspace, NULL, &cancel, NULL, NULL};
        CHECK(m_state_init(&context) == M_BAD_CONTEXT);
        context.state = memset(state, 7, sizeof state);
        CHECK(m_state_init(&context) == M_OK && !m_count(&context, step, total) && !m_count(&context, step, total));
        CHECK(total[0] == 12 && total[1] == 4);
        CHECK(m_donate(&context, x, y) == M_OK && x[0] == 41 && x[3] == 14);
        CHECK(m_custom(&context, y, x) == M_OK && x[2] == 90);
        CHECK(strstr(m_error(m_checked(&context, &off)), "the flag is \"off\""));
        CHECK(!strcmp(m_error(M_OK), "success") && !strcmp(m_error(-5), m_error(1000)));
        CHECK(m_loop(&context, &n, &reached) == M_OK && reached == 6);
        n = cancel = 1;
        CHECK(m_loop(&context, &n, &reached) == M_CANCELLED);"""
    run_c(body, "m.o", flags=["triple.c"])


def test_dynamic_shapes_are_options():
    assert "does not fit" in export(samples.add("?x2xi8"), "-o", "m.o", "--shapes", "1x3,1x3", status=1)
    export(samples.add("?x2xi8"), "-o", "m.o", "--shapes", "1x2,1x2", "--shapes", "main=2x2xi8, 2x2xi8")
    body = """
        char workspace[M_WORKSPACE_BYTES];
        int8_t x[4] = {1, 2, 3, 4}, y[4] = {0};
        m_context context = {workspace, NULL, NULL, NULL, NULL};
        CHECK(m_main_1x2_1x2(&context, x, x, y) == M_OK && y[1] == 4 && y[2] == 0);
        CHECK(m_main_2x2_2x2(&context, x, x, y) == M_OK && y[3] == 8);"""
    run_c(body, "m.o")


def test_names_from_the_program_stay_text():
    odd = r"*/ \0A#error \22; größe ??/ {0} $x %s \\"
    text = samples.add("f32").replace("%x: tensor<f32>", f'%x: tensor<f32> loc("{odd}")')
    names = (f'"{odd}"', "error", '"a.b"', "a_b", "A_B", '"漢"')
    export("".join(text.replace("@main", f"@{name}") for name in names), "-o", "2 odd-name.o")
    symbols = re.findall(r"^int (\w+)\(", Path("2 odd-name.h").read_text("ascii"), re.MULTILINE)
    assert len(set(symbols)) == len(names)
    body = "char w[MODEL2_ODD_NAME_WORKSPACE_BYTES]; model2_odd_name_context c = {w, 0, 0, 0, 0}; float x = 2, y;"
    run_c(body + "".join(f"y = 0; CHECK(!{symbol}(&c, &x, &x, &y) && y == 4);" for symbol in symbols), "2 odd-name.o")
    for call in (f'"{odd}"', "m_main"):
        assert "no C function" in export(samples.CUSTOM_CALL.replace("triple", call), "-o", "m.o", status=1)
    assert "choose another" in export(text, "-o", "m.o", "--name", "a b", status=1)


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_clean_under_valgrind():
    expected = export_mlp("model.o", "--cpu", "baseline", sizes=(61, 127, 131, 67))
    assert run_c(call_mlp("model", 3), "model.o", prefix=VALGRIND) == expected.tobytes()


def test_the_classifier_example():
    """The model here has ResNet-18's signature, and takes the chances from the picture's first samples."""
    body = """  %0 = stablehlo.reshape %x : (tensor<224x224x3xui8>) -> tensor<150528xui8>
  %1 = stablehlo.slice %0 [0:1000] : (tensor<150528xui8>) -> tensor<1000xui8>
  %2 = stablehlo.convert %1 : (tensor<1000xui8>) -> tensor<1000xf32>
  return %2 : tensor<1000xf32>"""
    export(samples.function("%x: tensor<224x224x3xui8>", "tensor<1000xf32>", body), "-o", "resnet18.o")
    source = Path(__file__).parents[2] / "examples/classify.c"
    subprocess.run([*C99, "-O2", "-I.", source, "resnet18.o", "-lm", "-pthread"], check=True)
    picture = np.zeros((448, 468, 3), np.uint8)
    picture[:2, 10 + 2 * 7 : 10 + 2 * 8, 1] = [[10, 20], [30, 40]]
    Path("picture.ppm").write_bytes(b"P6\n# a comment\n468 448\n255\n" + picture.tobytes())
    Path("labels.txt").write_text("".join(f"class {i}\n" for i in range(1000)))
    chance, label = (
        subprocess.check_output(["./a.out", "picture.ppm", "labels.txt"], text=True).splitlines()[0].split("%")
    )
    assert label.strip() == "class 22"
    assert_allclose(float(chance), 2500)
