"""`crowdsift run` on a runner that keeps the state itself: Flink, Dataflow or Prism."""
