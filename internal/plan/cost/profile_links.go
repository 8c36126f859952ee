package cost

import "github.com/motley-scheduler/motley/internal/input"

// Links is what nccl-tests measured of one type of GPU, in bytes a second. Each takes the place of
// the datasheet's or the cluster's figure, unless it is zero.
type Links struct {
	Inside  float64 `json:"inside_bytes_per_s,omitempty"`  // between the GPUs of a node
	Network float64 `json:"network_bytes_per_s,omitempty"` // between nodes, for each GPU of a node
}

func readLinks(v input.Value) Links {
	f := v.Fields("inside_bytes_per_s", "network_bytes_per_s")
	return Links{f.Get("inside_bytes_per_s").Float(0, 1, 1e20), f.Get("network_bytes_per_s").Float(0, 1, 1e20)}
}

// linksOf returns the measured links of a type, by its name or by the catalog's for it.
func (p *Profile) linksOf(n *Nodes) Links {
	if len(p.Links) == 0 {
		return Links{}
	}
	return p.Links[firstName(&n.GPU, func(name string) bool { return p.Links[name] != Links{} })]
}
