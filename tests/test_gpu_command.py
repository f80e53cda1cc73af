from tests.gpu import Jobs


def test_a_job_that_fails_hangs_or_falls_back_is_marked_and_does_not_hide_the_others(tmp_path):
    jobs = Jobs(tmp_path, on_gpu=False)
    assert jobs.run("fails", ["-c", "print('so far'); 1 / 0"]) == ("so far\n", False)
    assert not jobs.run("hangs", ["-c", "import signal; signal.pause()"], limit=0.1)[1]
    assert not jobs.run("eager", ["-c", "import warnings; warnings.warn('graphed runs this step eagerly')"])[
        1
    ]
    assert jobs.run("works", ["-c", "print(1)"]) == ("1\n", True)
    assert [row.endswith("FAILED") for row in jobs.rows] == [True, True, True, False]
    assert "out of time" in jobs.rows[1]
    assert jobs.failed
