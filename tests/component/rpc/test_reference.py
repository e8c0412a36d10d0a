import runpy


def test_the_rpc_reference_is_what_the_code_says(pytestconfig):
    maker = runpy.run_path(str(pytestconfig.rootpath / "docs/make_methods.py"))
    assert maker["PAGE"].read_text() == maker["page"](), "run: python docs/make_methods.py"
