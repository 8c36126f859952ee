//go:build linux

package kube_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/kube"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// The guide's namespace, and a second queue.
const queue, otherQueue = "research", "vision"

var port string

// standIns keeps the chart to loopback and to its own nodes, adds a queue, and does what kubectl would need a real kubelet for.
const standIns = `set -euo pipefail
REGISTRY=registry.invalid
helm() {
  [ "$1" != install ] || set -- "$@" --set listen.host=127.0.0.1,listen.port=7431,nodes.selector.pool=chart,nodes.lostAfter=2s,'queues[1].namespace=vision'
  command helm "$@"
}
kubectl() {
  case $1 in
  exec) leader=$(command kubectl get pods -n motley -l motley-scheduler.github.io/leader -o jsonpath='{.items[0].metadata.name}')
    shift 5; "$@" --state "$PODS/motley/$leader/cache/state" ;;
  port-forward) ;;
  *) command kubectl "$@" ;;
  esac
}
`

func shell(script string) (string, error) {
	cmd := exec.Command("bash", "-c", strings.ReplaceAll(standIns+script, "7431", port))
	cmd.Dir, cmd.Env = repository, append(os.Environ(), "PODS="+machines.dir, "HOME="+scratch)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s\n%w\n%s", script, err, out)
	}
	return string(out), err
}

func sh(t testing.TB, script string) string {
	t.Helper()
	out, err := shell(script)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// guide returns the commands under one of the guide's headings.
func guide(heading string) (script string) {
	_, section, _ := strings.Cut(read(filepath.Join(repository, "docs/kubernetes.md")), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)(-->)?\n```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		if skipped := block[1] != ""; !skipped {
			script += block[2]
		}
	}
	return script
}

var chartInUse sync.Mutex

// needChart gives a test the installation to itself, and fails it if the controller is denied a call.
func needChart(t testing.TB) {
	t.Helper()
	needCluster(t)
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	chartInUse.Lock()
	t.Cleanup(chartInUse.Unlock)
	if err := install(); err != nil {
		t.Fatal(err)
	}
	before := len(calls())
	t.Cleanup(func() {
		for _, c := range calls()[before:] {
			if c.Annotations["authorization.k8s.io/decision"] == "forbid" && c.ObjectRef.Namespace != otherQueue {
				t.Errorf("the chart's roles do not allow %+v", c)
			}
		}
	})
}

// useChart also deletes the test's jobs when it is over.
func useChart(t *testing.T) {
	t.Helper()
	needChart(t)
	t.Cleanup(func() { deleteAllJobs(t) })
}

// deleteAllJobs requires that they leave nothing behind.
func deleteAllJobs(t testing.TB) {
	t.Helper()
	for _, namespace := range []string{queue, otherQueue} {
		must(0, admin.DeleteAllOf(context.Background(), &kube.TrainingJob{}, client.InNamespace(namespace)))
		eventually(t, "nothing is left in "+namespace, func() bool {
			all := metav1.ListOptions{}
			return len(podsIn(namespace, ""))+len(must(core.Services(namespace).List(context.Background(), all)).Items)+
				len(must(core.Secrets(namespace).List(context.Background(), all)).Items) == 0
		})
	}
	eventually(t, "Motley has no jobs", func() bool { return len(ask[api.Jobs]("/jobs?all=true").Jobs) == 0 })
}

var install = sync.OnceValue(func() error {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	listener.Close()
	addNode("plain", "chart", "", 0)
	addNode("a100", "chart", "NVIDIA-A100-SXM4-80GB", 1)
	addNode("a800", "chart", "NVIDIA-A800-SXM4-80GB", 1)
	addNamespace("motley", "restricted")
	addNamespace(otherQueue, "baseline")
	must(0, admin.Create(context.Background(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, Capacity: corev1.ResourceList{"storage": resource.MustParse("1Ti")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: filepath.Join(machines.dir, "claims/checkpoints")}},
	}}))
	if _, err := shell(guide("Install")); err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); leader() == nil && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
	}
	token, err := shell("kubectl exec --namespace motley svc/motley -- motley token create tester --role admin 2>/dev/null")
	os.Setenv("MOTLEY_TOKEN", strings.TrimSpace(token))
	os.Setenv("MOTLEY_SERVER", "http://127.0.0.1:"+port)
	return err
})

// leader returns the pod that the chart's Service selects, if there is just one.
func leader() *corev1.Pod {
	service := must(core.Services("motley").Get(context.Background(), "motley", metav1.GetOptions{}))
	if selected := podsIn("motley", labels.FormatLabels(service.Spec.Selector)); len(selected) == 1 {
		return &selected[0]
	}
	return nil
}

func motleyClient(patience time.Duration) *api.Client {
	return &api.Client{RetryFor: patience, Find: func() (api.Endpoint, error) {
		return api.Endpoint{URL: os.Getenv("MOTLEY_SERVER"), Token: os.Getenv("MOTLEY_TOKEN")}, nil
	}}
}

// ask calls Motley's API, and waits out a change of leader.
func ask[Reply any](path string) Reply {
	return must(api.Call[Reply](context.Background(), motleyClient(3*time.Minute), "GET", path, nil))
}

func newJob(name, fields string) *kube.TrainingJob {
	return &kube.TrainingJob{ObjectMeta: metav1.ObjectMeta{Namespace: queue, Name: name}, Spec: kube.Spec{Job: json.RawMessage(fields)}}
}

// inOtherQueue gives a job a template of its own, with more fields for its container.
func inOtherQueue(j *kube.TrainingJob, more string) *kube.TrainingJob {
	j.Namespace, j.Spec.Template = otherQueue, json.RawMessage(`{"spec": {"containers": [{"image": "any"`+more+`}]}}`)
	return j
}

func create(t testing.TB, j *kube.TrainingJob) *kube.TrainingJob {
	t.Helper()
	if err := admin.Create(t.Context(), j); err != nil {
		t.Fatal(err)
	}
	return j
}

// await returns a resource's status once that satisfies a condition.
func await(t testing.TB, j *kube.TrainingJob, what string, holds func(kube.Status) bool) kube.Status {
	t.Helper()
	eventually(t, j.Name+" "+what, func() bool {
		var now kube.TrainingJob
		must(0, admin.Get(t.Context(), client.ObjectKeyFromObject(j), &now))
		*j = now
		return holds(j.Status)
	})
	return j.Status
}

func inState(state string) func(kube.Status) bool {
	return func(s kube.Status) bool { return s.State == state }
}

func saying(why string) func(kube.Status) bool {
	return func(s kube.Status) bool { return strings.Contains(s.Why, why) }
}

func requireMatches(t testing.TB, out string, patterns ...string) {
	t.Helper()
	for _, want := range patterns {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}

// refused returns what a script says as it fails.
func refused(t testing.TB, script string) string {
	t.Helper()
	out, err := shell(script)
	if err == nil {
		t.Errorf("this was not refused: %s\n%s", script, out)
	}
	return out
}

// awaitEvents waits until a job has events that match each pattern, as "Type Reason note".
func awaitEvents(t testing.TB, j *kube.TrainingJob, patterns ...string) {
	t.Helper()
	for _, want := range patterns {
		eventually(t, "there is the event "+want, func() bool {
			events := must(core.Events(j.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(j.UID)}))
			return slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
				return regexp.MustCompile(want).MatchString(e.Type + " " + e.Reason + " " + e.Message)
			})
		})
	}
}

// call is one of the controller's to the API server.
type call struct {
	Verb        string
	ObjectRef   struct{ Namespace, Resource, Subresource string }
	Annotations map[string]string
}

// calls leaves out the election's, which go on for ever.
func calls() (all []call) {
	for line := range strings.Lines(read(filepath.Join(scratch, "audit.log"))) {
		if c := (call{}); json.Unmarshal([]byte(line), &c) == nil && c.ObjectRef.Resource != "leases" {
			all = append(all, c)
		}
	}
	return all
}

func writes() []call {
	return slices.DeleteFunc(calls(), func(c call) bool { return c.Verb == "get" || c.Verb == "list" || c.Verb == "watch" })
}

// settle waits until the controller has made no write for a while.
func settle(t testing.TB, quiet time.Duration) {
	t.Helper()
	eventually(t, "the controller stops writing", func() bool {
		before := len(writes())
		time.Sleep(quiet)
		return len(writes()) == before
	})
}
