"""Cards that HAMi's plugin, from 2.10, cuts into MIG instances to order."""
