"""One GPU node, with the real kubelet and HAMi's real plugin or with lifelike stand-ins for them."""
