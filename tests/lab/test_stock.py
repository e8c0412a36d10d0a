"""Which nodes a lab adds when it starts."""


def test_a_lab_adds_its_new_nodes_but_not_those_that_an_admin_removed(make_lab):
    lab = make_lab(nodes=2)
    lab.run("radm", "--remove", "node02")
    lab.stop()
    lab.arguments.append("--nodes=3")
    lab.start()
    assert list(lab.phases()) == ["node01", "node03"]
