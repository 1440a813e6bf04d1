"""cardledger that has kube-scheduler seek victims in vain. `make soak BROKEN=events` runs it, to fail."""

from unittest.mock import patch

from extender.cli.main import main
from extender.engine.verbs import Verbs

if __name__ == "__main__":
    with patch.object(Verbs, "_outranks_someone", return_value=False):
        main()
