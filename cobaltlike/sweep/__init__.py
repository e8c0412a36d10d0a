"""Parameter sweeps: a job for each combination, resumed wherever it was left.

report = Sweep("flops.yaml").run()
for row in report.rows():
    print(row["size"], row["gflops"])
"""

from cobaltlike.sweep._report import Combination, Report
from cobaltlike.sweep._sweep import Sweep

__all__ = ["Combination", "Report", "Sweep"]
