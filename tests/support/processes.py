"""Programs that a test starts in the background."""

import subprocess


def start(case, command, **options):
    """Pipes its output as text, unless `options` say otherwise. It is killed when `case` ends."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = case.enterContext(subprocess.Popen(command, **piped | options))
    case.addCleanup(process.kill)
    return process
