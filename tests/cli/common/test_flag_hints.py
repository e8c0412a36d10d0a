import pytest

from cobaltlike.cli import main


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("qsub --kernal x job.sh", "unrecognized arguments: --kernal; did you mean --kernel?"),
        ("qsub --nodes=2 job.sh", "use -n NODES"),
        ("qsub -N2 job.sh", "use -n for the number of nodes, or --jobname"),
        ("qsub -l nodes=2 job.sh", "use -n NODES, -t TIME"),
        ("qsub -V job.sh", "use --export ALL"),
        ("qsub --mem=64G job.sh", "--where 'memory >= 64G'"),
        ("qsub --dependency=afterany:1 job.sh", "use --dependencies, --after-any or"),
        ("qsub --dependencies afterany:1 job.sh", "--after-any for afterany"),
        ("qsub --zzz job.sh", "unrecognized arguments: --zzz (see --help)"),
        ("qsub -n x job.sh --nodes", "'x' is not a whole number"),
        ("qalter --job-name x 1000", "--job-name; use --jobname NAME"),
        ("qalter -n x 1000", "'x' is not a whole number"),
        ("qstat --hedaer JobID", "did you mean --header?"),
        ("qstat -json", "did you mean --json?"),
        ("history --recrod 1000", "did you mean --record?"),
        ("images share x --revoek", "did you mean --revoke?"),
    ],
)
def test_an_unknown_flag_gets_ours(line, hint, capsys):
    name, *arguments = line.split()
    with pytest.raises(SystemExit, match="2"):
        main.run(name, name, arguments)
    assert hint in capsys.readouterr().err
