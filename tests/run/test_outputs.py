import pytest


@pytest.mark.parametrize("name", ["tent", "clesp_bn"])
def test_saved_members_keep_their_gain_under_source(demo, finish, name):
    run = finish(*demo(name, "CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 400, "MODEL.SAVE_ADAPTED", True))
    saved = finish("--cfg", run.folder / "members/contrast5/members.yaml", "MODEL.ADAPTATION", "source")
    assert saved.record["mean_error"] < run.record["mean_error"] + 2 < 15
