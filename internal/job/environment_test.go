package job

import (
	"maps"
	"slices"
	"testing"
)

func TestAJobTrustsItsSubmittersCertificatesAndGetsNoSecrets(t *testing.T) {
	kept := Inheritable([]string{"SSL_CERT_FILE=/ca.pem", "REQUESTS_CA_BUNDLE=/ca.pem", "HF_TOKEN=x", "HTTPS_PROXY=http://me:x@proxy"})
	if got := slices.Sorted(maps.Keys(kept)); !slices.Equal(got, []string{"REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
		t.Errorf("it keeps %v", got)
	}
}
