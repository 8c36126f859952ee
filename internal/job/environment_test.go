package job

import (
	"testing"
)

func TestAJobTrustsItsSubmittersCertificatesAndGetsNoSecrets(t *testing.T) {
	for name, want := range map[string]bool{"SSL_CERT_FILE": true, "REQUESTS_CA_BUNDLE": true, "HF_TOKEN": false, "HTTPS_PROXY": false, "PATH=/bin:": false} {
		if Inheritable(name) != want {
			t.Errorf("keeping %s should be %t", name, want)
		}
	}
}
