topologyLevels: [example.com/block, example.com/rack]
