package cluster

import (
	"strings"
	"testing"
)

func TestCatalogTypesHaveAVendorAndKnowTheirBF16(t *testing.T) {
	for _, gpu := range Builtin() {
		vendor, bf16 := "nvidia", gpu.TF32 > 0 // NVIDIA brought in tf32 and bf16 together
		if gpu.Name == CPU {
			vendor, bf16 = "cpu", true
		} else if strings.HasPrefix(gpu.Name, "MI") {
			vendor, bf16 = "amd", true
		}
		if gpu.Vendor() != vendor || gpu.BF16() != bf16 {
			t.Errorf("%s: vendor %q and bf16 %v, want %q and %v", gpu.Name, gpu.Vendor(), gpu.BF16(), vendor, bf16)
		}
	}
}

func TestVendorAndBF16OfOtherTypes(t *testing.T) {
	for _, c := range []struct {
		gpu    GPU
		vendor string
		bf16   bool
	}{
		{GPU{Name: "v100"}, "nvidia", false},
		{GPU{Name: "mi300x"}, "amd", true},
		{GPU{Name: "MI50", Generation: "vega"}, "amd", false},
		{GPU{Name: "NVIDIA RTX PRO 6000"}, "nvidia", true},
		{GPU{Name: "AMD Instinct MI355X"}, "amd", true},
		{GPU{Name: "Intel Data Center GPU Max 1550"}, "intel", true},
		{GPU{Name: "Prototype-9"}, "", true},
	} {
		if c.gpu.Vendor() != c.vendor || c.gpu.BF16() != c.bf16 {
			t.Errorf("%s: vendor %q and bf16 %v, want %q and %v", c.gpu.Name, c.gpu.Vendor(), c.gpu.BF16(), c.vendor, c.bf16)
		}
	}
}
