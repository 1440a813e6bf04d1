"""cardledger blind to the rules between pods. `make soak BROKEN=rules` runs it, and must fail."""

from unittest.mock import patch

from extender.cli.main import main

if __name__ == "__main__":
    with patch("extender.workloads.kinds.read_rules", lambda _pod: None):
        main()
