package check

import (
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

type pod = corev1.PodTemplateSpec

type checker struct {
	cluster
	pods     []pod
	problems []string
}

func (c *checker) need(ok bool, format string, args ...any) bool {
	if !ok {
		c.problems = append(c.problems, fmt.Sprintf(format, args...))
	}
	return ok
}

func name(p pod) string { return p.Labels["app.kubernetes.io/component"] }

func selects(selector *metav1.LabelSelector, p pod) bool {
	s, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && s.Matches(labels.Set(p.Labels))
}

func problems(rendered string) []string {
	var c checker
	for _, document := range documents(rendered) {
		err := c.add(document)
		c.need(err == nil, "%v", err)
	}
	for _, d := range c.deployments {
		c.pods = append(c.pods, d.Spec.Template)
		c.need(selects(d.Spec.Selector, d.Spec.Template), "%s does not select its own pods", d.Name)
		c.need(slices.ContainsFunc(c.budgets, func(b policyv1.PodDisruptionBudget) bool { return selects(b.Spec.Selector, d.Spec.Template) }),
			"%s has no disruption budget", d.Name)
	}
	for _, s := range c.scaledObjects {
		c.need(slices.ContainsFunc(c.deployments, func(d appsv1.Deployment) bool {
			return d.Name == s.Spec.ScaleTargetRef.Name && d.Spec.Replicas == nil &&
				slices.Contains(d.Spec.Template.Spec.Containers[0].Args, "--slots="+s.Spec.Triggers[0].Metadata.Threshold)
		}), "KEDA needs a Deployment with no replicas of its own, whose --slots is the threshold")
	}
	for _, s := range c.scaledJobs {
		job := s.Spec.JobTargetRef.Template
		c.pods = append(c.pods, job)
		c.need(slices.Contains(job.Spec.Containers[0].Args, "--once") && job.Spec.RestartPolicy == corev1.RestartPolicyNever, "a Job must end after one run")
		c.checkJobTrigger(s)
	}
	c.need(len(c.scaledObjects)+len(c.scaledJobs) == 1, "workers must be scaled in exactly one way")
	for _, p := range c.pods {
		c.checkPod(p)
		c.checkSettings(p)
		c.checkPodIdentity(p)
	}
	c.checkConnections()
	return c.problems
}

func (c *checker) checkPod(p pod) {
	container := p.Spec.Containers[0]
	for path, probe := range map[string]*corev1.Probe{"/healthz": container.LivenessProbe, "/readyz": container.ReadinessProbe} {
		c.need(probe != nil && probe.HTTPGet != nil && probe.HTTPGet.Path == path &&
			slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == probe.HTTPGet.Port.StrVal }),
			"%s has no probe of %s", name(p), path)
	}
	for _, mount := range container.VolumeMounts {
		c.need(slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }), "%s has no volume %s", name(p), mount.Name)
	}
	c.need(slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == "certs-"+name(p) }),
		"%s lacks its own certificate", name(p))
	c.need(p.Spec.ServiceAccountName == "" || slices.ContainsFunc(c.accounts, func(a corev1.ServiceAccount) bool { return a.Name == p.Spec.ServiceAccountName }),
		"%s names no service account", name(p))
	security := p.Spec.SecurityContext
	c.need(security != nil && security.RunAsNonRoot != nil && *security.RunAsNonRoot, "%s may run as root", name(p))
}

var (
	helpFlag = regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z0-9-]+)`)
	helps    = map[string][]string{}
)

// flags lists what a command's --help does.
func (c *checker) flags(command []string) []string {
	key := strings.Join(command, " ")
	if helps[key] == nil {
		help, err := exec.Command("../../bin/trestle", append(command, "--help")...).Output()
		c.need(err == nil, "trestle %s --help: %v; run `make manifests`", key, err)
		for _, match := range helpFlag.FindAllStringSubmatch(string(help), -1) {
			helps[key] = append(helps[key], match[1])
		}
	}
	return helps[key]
}

func (c *checker) checkSettings(p pod) {
	container := p.Spec.Containers[0]
	var command, variables []string
	given := map[string]string{}
	for _, arg := range container.Args {
		if flag, value, _ := strings.Cut(arg, "="); strings.HasPrefix(flag, "-") {
			given[flag] = value
		} else {
			command = append(command, arg)
		}
	}
	for _, variable := range container.Env {
		variables = append(variables, variable.Name)
	}
	for _, source := range container.EnvFrom {
		if ref := source.ConfigMapRef; ref != nil {
			i := slices.IndexFunc(c.configMaps, func(m corev1.ConfigMap) bool { return m.Name == ref.Name })
			if c.need(i >= 0, "%s reads the ConfigMap %s, and there is none", name(p), ref.Name) {
				variables = slices.AppendSeq(variables, maps.Keys(c.configMaps[i].Data))
			}
		}
	}
	for _, variable := range variables {
		if rest, ours := strings.CutPrefix(variable, "TRESTLE_"); ours {
			given["--"+strings.ToLower(strings.ReplaceAll(rest, "_", "-"))] = ""
		}
	}
	known := c.flags(command)
	for flag := range given {
		c.need(slices.Contains(known, flag), "%s has no setting %s", name(p), flag)
	}
	for _, to := range c.pods {
		flag := "--" + name(to) + "-addr"
		calls := slices.Contains(known, flag)
		relays := name(p) == "computer" && name(to) == "computer" // To the replica that a lease names.
		c.need((calls || relays) == c.allowed(p, to), "%s calls %s: %v, but the network policies say otherwise", name(p), name(to), calls || relays)
		c.need(!calls || slices.ContainsFunc(c.services, func(s corev1.Service) bool {
			return given[flag] == fmt.Sprintf("%s:%d", s.Name, servicePort) && s.Spec.ClusterIP == corev1.ClusterIPNone &&
				selects(&metav1.LabelSelector{MatchLabels: s.Spec.Selector}, to)
		}), "%s's %s is not a headless Service of %s", name(p), flag, name(to))
	}
}

const servicePort = 7421

// allowed reports whether the policies let one pod call another's service port.
func (c *checker) allowed(from, to pod) bool {
	matches := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort, other pod) bool {
		return (len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.IntVal == servicePort })) &&
			(len(peers) == 0 || slices.ContainsFunc(peers, func(p networkingv1.NetworkPolicyPeer) bool { return selects(p.PodSelector, other) }))
	}
	var outLimited, out, inLimited, in bool
	for _, policy := range c.policies {
		spec := policy.Spec
		if selects(&spec.PodSelector, from) && slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			outLimited = true
			out = out || slices.ContainsFunc(spec.Egress, func(r networkingv1.NetworkPolicyEgressRule) bool { return matches(r.To, r.Ports, to) })
		}
		if selects(&spec.PodSelector, to) && slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			inLimited = true
			in = in || slices.ContainsFunc(spec.Ingress, func(r networkingv1.NetworkPolicyIngressRule) bool { return matches(r.From, r.Ports, from) })
		}
	}
	return (out || !outLimited) && (in || !inLimited)
}
