// Package check renders the Kubernetes manifests, and holds them to the API's
// types, to each other and to bin/trestle. It needs no cluster.
package check

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/json"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

func render(t *testing.T, dir string) string {
	t.Helper()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		t.Fatal(err)
	}
	text, err := resources.AsYaml()
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// cluster is what an overlay makes.
type cluster struct {
	deployments   []appsv1.Deployment
	services      []corev1.Service
	configMaps    []corev1.ConfigMap
	accounts      []corev1.ServiceAccount
	budgets       []policyv1.PodDisruptionBudget
	policies      []networkingv1.NetworkPolicy
	scaledObjects []keda[scaledObject]
	scaledJobs    []keda[scaledJob]
}

func (c *cluster) add(document string) error {
	raw, err := yaml.YAMLToJSONStrict([]byte(document))
	if err != nil {
		return err
	}
	var kind metav1.TypeMeta
	if err := json.UnmarshalCaseSensitivePreserveInts(raw, &kind); err != nil {
		return err
	}
	switch kind.APIVersion + " " + kind.Kind {
	case "apps/v1 Deployment":
		return decode(raw, &c.deployments)
	case "v1 Service":
		return decode(raw, &c.services)
	case "v1 ConfigMap":
		return decode(raw, &c.configMaps)
	case "v1 ServiceAccount":
		return decode(raw, &c.accounts)
	case "policy/v1 PodDisruptionBudget":
		return decode(raw, &c.budgets)
	case "networking.k8s.io/v1 NetworkPolicy":
		return decode(raw, &c.policies)
	case "keda.sh/v1alpha1 ScaledObject":
		return decode(raw, &c.scaledObjects)
	case "keda.sh/v1alpha1 ScaledJob":
		return decode(raw, &c.scaledJobs)
	}
	return fmt.Errorf("%s %s is not a kind that this check knows", kind.APIVersion, kind.Kind)
}

// decode is as strict as the API server: no unknown field, and no other letter case.
func decode[T any](raw []byte, list *[]T) error {
	var object T
	strict, err := json.UnmarshalStrict(raw, &object)
	if *list = append(*list, object); len(strict) > 0 {
		return fmt.Errorf("%T: %v", object, strict)
	}
	return err
}

func documents(rendered string) []string { return strings.Split(rendered, "\n---\n") }

// These are only the fields of KEDA's types that the manifests use. Check a new
// one against KEDA's reference before adding it.
type keda[Spec any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            Spec              `json:"spec"`
}

type scaling struct {
	PollingInterval int32 `json:"pollingInterval"`
	MinReplicaCount int32 `json:"minReplicaCount"`
	MaxReplicaCount int32 `json:"maxReplicaCount"`
	Triggers        []struct {
		Type     string `json:"type"`
		Metadata struct {
			ServerAddress    string `json:"serverAddress"`
			Query            string `json:"query"`
			Threshold        string `json:"threshold"`
			IgnoreNullValues string `json:"ignoreNullValues"`
			URL              string `json:"url"`
			Format           string `json:"format"`
			ValueLocation    string `json:"valueLocation"`
			TargetValue      string `json:"targetValue"`
		} `json:"metadata"`
	} `json:"triggers"`
}

type scaledObject struct {
	scaling
	ScaleTargetRef struct {
		Name string `json:"name"`
	} `json:"scaleTargetRef"`
}

type scaledJob struct {
	scaling
	JobTargetRef batchv1.JobSpec `json:"jobTargetRef"`
	Rollout      struct {
		Strategy string `json:"strategy"`
	} `json:"rollout"`
	ScalingStrategy struct {
		Strategy             string   `json:"strategy"`
		PendingPodConditions []string `json:"pendingPodConditions"`
	} `json:"scalingStrategy"`
}
