topologyLevels: [example.com/block, example.com/rack]
queue:
  reserveAfter: 1800
