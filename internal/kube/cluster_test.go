//go:build linux

package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/motley-scheduler/motley/internal/backend/kubernetes"
	"github.com/motley-scheduler/motley/internal/cli"
	"github.com/motley-scheduler/motley/internal/kube"
)

// All tests share one cluster, which the first of them starts.
var (
	repository, scratch string
	connection          *rest.Config
	admin               client.Client
	core                corev1client.CoreV1Interface
	machines            *kubelet
	way                 *relay // from pods to the API server
	teardown            []func()
)

// The test binary stands in for the two large programs, when it is run by their names.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "motley":
		os.Exit(cli.Main(os.Args[1:]))
	case "motley-controller":
		os.Exit(cli.ControllerMain(&kube.Controller{}, os.Args[1:]))
	}
	repository, scratch = must(filepath.Abs("../..")), must(os.MkdirTemp("", "motley-kube"))
	defer os.RemoveAll(scratch)
	defer func() {
		for i := range teardown {
			teardown[len(teardown)-1-i]()
		}
	}()
	must(0, flag.Set("test.parallel", "32")) // most tests only wait; the command line overrides this
	if m.Run() != 0 {
		logs, _ := filepath.Glob(filepath.Join(scratch, "pods/motley/*/controller.log"))
		for _, path := range logs {
			text := read(path)
			fmt.Printf("--- the end of %s\n%s", path, text[max(0, len(text)-6000):])
		}
	}
}

var errNoServers = errors.New("the Kubernetes servers cannot start")

func needCluster(t testing.TB) {
	t.Helper()
	if err := startCluster(); errors.Is(err, errNoServers) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// The audit log counts the controller's calls, and shows any that its roles do not allow.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, users: ["system:serviceaccount:motley:motley"]}]`

var startCluster = sync.OnceValue(func() error {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return fmt.Errorf("%w: KUBEBUILDER_ASSETS does not name their folder; make test-kubernetes installs them", errNoServers)
	}
	runtimelog.SetLogger(logr.Discard())
	plane := &envtest.Environment{ControlPlaneStartTimeout: 5 * time.Minute, ControlPlaneStopTimeout: time.Minute, UseExistingCluster: new(false)}
	plane.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("audit-policy-file", write(filepath.Join(scratch, "audit.yaml"), auditPolicy)).Set("audit-log-path", filepath.Join(scratch, "audit.log")).
		Set("kubelet-preferred-address-types", "InternalIP")
	var err error
	if connection, err = plane.Start(); err != nil {
		_ = plane.Stop() // etcd may have started
		return fmt.Errorf("%w: %w", errNoServers, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	teardown = append(teardown, func() { _ = plane.Stop() }, cancel)
	admin, core = must(client.New(connection, client.Options{Scheme: kube.Scheme()})), must(corev1client.NewForConfig(connection))

	bin := filepath.Join(scratch, "bin")
	if out, err := exec.Command("go", "build", "-o", bin+"/", repository+"/cmd/motley-pod").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	for _, name := range []string{"motley", "motley-controller"} {
		must(0, os.Symlink(must(os.Executable()), filepath.Join(bin, name)))
	}
	os.Setenv("PATH", strings.Join([]string{bin, os.Getenv("KUBEBUILDER_ASSETS"), os.Getenv("PATH")}, ":"))
	os.Setenv("KUBECONFIG", write(filepath.Join(scratch, "kubeconfig"), string(plane.KubeConfig)))
	os.Setenv("KUBECACHEDIR", filepath.Join(scratch, "kubectl"))
	startServer(ctx, "kube-scheduler", "--kube-api-qps=500", "--kube-api-burst=500")
	startServer(ctx, "kube-controller-manager", "--kube-api-qps=200", "--controllers=garbagecollector,podgc,deployment,replicaset,persistentvolume-binder,resourcequota")

	way = newRelay(must(url.Parse(connection.Host)).Host)
	machines = newKubelet(filepath.Join(scratch, "pods"))
	teardown = append(teardown, func() { cancel(); machines.running.Wait(); machines.logs.Close() })
	return kubernetes.Watch(ctx, startCache(ctx, cache.Options{}), &corev1.Pod{}, func(p *corev1.Pod, gone bool) { machines.see(ctx, p, gone) })
})

func startServer(ctx context.Context, name string, args ...string) {
	cmd := exec.CommandContext(ctx, name, append(args, "--kubeconfig="+os.Getenv("KUBECONFIG"), "--leader-elect=false", "--secure-port=0")...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(0, cmd.Start())
	teardown = append(teardown, func() { _ = cmd.Wait() })
}

func startCache(ctx context.Context, options cache.Options) cache.Cache {
	objects := must(cache.New(connection, options))
	go objects.Start(ctx) //nolint:errcheck // it fails only if it is started twice
	objects.WaitForCacheSync(ctx)
	return objects
}

func writeKubeconfig(path, token string) string {
	return write(path, fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: u, user: {token: %q}}]`,
		"https://"+way.Addr().String(), must(json.Marshal(connection.CAData)), token))
}

// addNode registers a node as NVIDIA's operator would label and taint it.
func addNode(name, pool, product string, gpus int) {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool, corev1.LabelHostname: name}}}
	n.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("512Gi"), "pods": resource.MustParse("110")}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	n.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(machines.logs.Listener.Addr().(*net.TCPAddr).Port)
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	taints := "[]"
	if gpus > 0 {
		n.Labels["nvidia.com/gpu.product"], n.Labels["nvidia.com/gpu.count"] = product, fmt.Sprint(gpus)
		n.Status.Capacity["nvidia.com/gpu"], taints = *resource.NewQuantity(int64(gpus), resource.DecimalSI), `[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]`
	}
	machines.connect(name, true)
	must(0, admin.Create(context.Background(), n))
	patchNode(name, `{"spec": {"taints": `+taints+`}}`) // a new Node is tainted as not ready
}

// addNamespace enforces a level of Pod Security.
func addNamespace(name, level string) {
	must(0, admin.Create(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": level}}}))
}

func patchNode(name, patch string, subresource ...string) {
	must(core.Nodes().Patch(context.Background(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

// setReady does what the node controller would, some time after the kubelet had fallen silent or come back.
func setReady(node string, ready bool) {
	machines.connect(node, ready)
	patchNode(node, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`,
		map[bool]string{true: "True", false: "Unknown"}[ready], time.Now().Format(time.RFC3339)), "status")
}

func podsIn(namespace, selector string) []corev1.Pod {
	return must(core.Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})).Items
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(path, text string) string { return must(path, os.WriteFile(path, []byte(text), 0o600)) }

// read returns nothing for a file that is not there yet.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// eventually waits for a condition. The deadline only ends a hung test; it measures nothing.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			state, _ := exec.Command("kubectl", "get", "pods,trainingjobs", "--all-namespaces").CombinedOutput()
			t.Fatalf("gave up waiting until %s\n%s", what, state[:min(len(state), 10_000)])
		}
	}
}
