package kubernetes

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
)

// Template is what a job's pods are made from.
type Template struct {
	corev1.PodTemplateSpec
	// CheckpointVolume names one of its volumes.
	CheckpointVolume string
	// Place is for refusals.
	input.Place
}

const defaultCheckpointsPath = "/motley/checkpoints"

// Check refuses a template that could not run the job.
func (t *Template) Check(spec *job.Spec) error {
	volume := t.volume()
	switch pod := &t.Spec; {
	case len(pod.Containers) != 1:
		return t.Refuse(fmt.Sprintf("it has %d containers", len(pod.Containers)), "give it one, and make any sidecar an init container with restartPolicy: Always")
	case pod.Containers[0].Image == "":
		return t.Refuse("its container has no image", "name one that has your script and its libraries")
	case len(pod.Containers[0].Command)+len(pod.Containers[0].Args) > 0:
		return t.Refuse("its container has a command or args", "remove them; the job's own command is run once for each GPU")
	case pod.NodeName != "":
		return t.Refuse("it has a nodeName", "remove it; Motley chooses the nodes")
	case volume == nil && (spec.Resumable == nil || *spec.Resumable):
		return t.Refuse("it has no volume "+input.Quote(t.CheckpointVolume)+" for checkpoints",
			"add one that all nodes share, name another in checkpointVolume, or give the job resumable: false")
	case volume != nil && (volume.EmptyDir != nil || volume.Ephemeral != nil):
		return t.Refuse("the volume "+input.Quote(volume.Name)+" ends with each pod, and its checkpoints would too", "use one that all nodes share, such as a ReadWriteMany claim")
	}
	return nil
}

func (t *Template) volume() *corev1.Volume {
	if i := slices.IndexFunc(t.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == t.CheckpointVolume }); i >= 0 {
		return &t.Spec.Volumes[i]
	}
	return nil
}

// checkpointsPath is where the container has the volume for checkpoints, or empty if there is none.
func (t *Template) checkpointsPath() string {
	if t.volume() == nil {
		return ""
	}
	for _, mount := range t.Spec.Containers[0].VolumeMounts {
		if mount.Name == t.CheckpointVolume && !mount.ReadOnly {
			return mount.MountPath
		}
	}
	return defaultCheckpointsPath
}

// device is cpu only where the template hides the GPUs on purpose, so that a broken driver is an error and not a slow job.
func (t *Template) device() string {
	if slices.Contains(t.Spec.Containers[0].Env, corev1.EnvVar{Name: "CUDA_VISIBLE_DEVICES"}) {
		return "cpu"
	}
	return "cuda"
}

// Narrow limits a job to the GPU types that its template's nodeSelector allows. The scheduler knows nodes
// only by their type, so a selector that splits a type is refused.
func (b *Backend) Narrow(spec *job.Spec, t *Template) error {
	if len(t.Spec.NodeSelector) == 0 {
		return nil
	}
	selector := labels.SelectorFromSet(t.Spec.NodeSelector)
	var types []string
	missed := map[string]string{} // for each type, a node that the selector leaves out
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for name, n := range b.known {
		switch kind := n.gpu.Name; {
		case n.gpus == 0 || len(spec.GPUTypes) > 0 && !slices.ContainsFunc(spec.GPUTypes, n.gpu.Matches):
		case !selector.Matches(labels.Set(n.labels)):
			missed[kind] = max(missed[kind], name)
		case !slices.Contains(types, kind):
			types = append(types, kind)
		}
	}
	slices.Sort(types)
	if len(missed) == 0 {
		return nil
	}
	if len(types) == 0 {
		return t.Refuse("its nodeSelector leaves no node that the job could use", "correct or remove it")
	}
	if i := slices.IndexFunc(types, func(kind string) bool { return missed[kind] != "" }); i >= 0 {
		return t.Refuse(fmt.Sprintf("its nodeSelector allows some %s nodes and not %s", types[i], missed[types[i]]),
			"select whole GPU types, or have an admin set the chart's nodeSelector")
	}
	spec.GPUTypes = types
	return nil
}
