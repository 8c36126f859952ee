package job

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// inheritable are the variables that choose a job's interpreter, libraries and trusted certificates, and tune them.
	inheritable = regexp.MustCompile(`^(PATH|(DY)?LD_LIBRARY_PATH|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV)|CUDA_(HOME|PATH)|LANG|TZ|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|PYTHON\w*|(LC|NCCL|GLOO|TORCH|PYTORCH|OMP|MKL|HF)_\w+)$`)
	secretName  = regexp.MustCompile(`TOKEN|SECRET|PASSW|CREDENTIAL|KEY`)
)

// Inheritable picks from a process's environment what a job submitted to the service keeps: enough for
// python to mean what it did there, and nothing that is named like a secret.
func Inheritable(environment []string) map[string]string {
	kept := map[string]string{}
	for _, variable := range environment {
		if name, value, _ := strings.Cut(variable, "="); inheritable.MatchString(name) && !secretName.MatchString(name) {
			kept[name] = value
		}
	}
	return kept
}

// ServiceEnvironment is what a service passes on of its own environment, which may hold secrets. It is never nil.
func ServiceEnvironment(own []string) []string {
	env := []string{}
	for name, value := range Inheritable(own) {
		env = append(env, name+"="+value)
	}
	for _, variable := range own {
		if name, _, _ := strings.Cut(variable, "="); slices.Contains([]string{"HOME", "USER", "LOGNAME", "SHELL", "TMPDIR"}, name) {
			env = append(env, variable)
		}
	}
	return env
}
