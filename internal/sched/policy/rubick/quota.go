package rubick

// guarantee is what a guaranteed job is charged to its queue: its minimum, whatever it holds.
type guarantee struct {
	*member
	queue int
	cost  float64
}

// guarantees lists the guaranteed jobs that could ever fit in their quota; any other is best effort.
// It also returns each queue's quota. With no queues, the jobs share a quota of the whole cluster.
func (c *cycle) guarantees() (covered []guarantee, quotas []float64) {
	const rounding = 1e-9
	for _, queue := range c.Quotas.Queues {
		quotas = append(quotas, queue.Quota)
	}
	if quotas == nil {
		quotas = []float64{float64(c.Cluster.GPUs())}
	}
	for _, m := range c.members {
		if m.minimum == nil {
			continue
		}
		g := guarantee{member: m, cost: float64(m.minimum.gpus) * (1 - rounding)}
		if len(c.Quotas.Queues) > 0 {
			g.queue = c.Quotas.Index(m.Queue)
			g.cost *= c.Quotas.Worth[m.minimum.kind]
		}
		if g.queue >= 0 && g.cost <= quotas[g.queue] {
			covered = append(covered, g)
		}
	}
	return covered, quotas
}
