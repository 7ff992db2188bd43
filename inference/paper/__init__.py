"""Li and Varshney: the weights, the estimates of m, μ, M_A and M_0, and the analytic accuracy."""
