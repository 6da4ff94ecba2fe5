package check

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

// checkJobTrigger wants the queue's depth as it is now. One from an earlier scrape
// starts Jobs for runs that have been claimed.
func (c *checker) checkJobTrigger(s keda[scaledJob]) {
	trigger := s.Spec.Triggers[0]
	c.need(trigger.Type == "metrics-api" && trigger.Metadata.URL == "http://runner."+s.Metadata.Namespace+":7429/metrics",
		"KEDA must ask a runner itself for the queue's depth")
	runner := c.pods[slices.IndexFunc(c.pods, func(p pod) bool { return name(p) == "runner" })]
	fromKEDA := func(rule networkingv1.NetworkPolicyIngressRule) bool {
		return len(rule.From) > 0 && rule.From[0].NamespaceSelector != nil &&
			rule.From[0].NamespaceSelector.MatchLabels["kubernetes.io/metadata.name"] == "keda" && rule.Ports[0].Port.IntVal == 7429
	}
	c.need(slices.ContainsFunc(c.policies, func(p networkingv1.NetworkPolicy) bool {
		return selects(&p.Spec.PodSelector, runner) && slices.ContainsFunc(p.Spec.Ingress, fromKEDA)
	}), "the network policies keep KEDA from the runner")
}

// checkPodIdentity lets the services that call AWS, and no other pod, reach the agent of EKS Pod Identity.
func (c *checker) checkPodIdentity(p pod) {
	callsAWS := name(p) == "artifact" || name(p) == "agentloop"
	c.need(!callsAWS || p.Spec.ServiceAccountName == name(p), "%s has no service account of its own", name(p))
	for _, agent := range []string{"169.254.170.23", "fd00:ec2::23"} {
		holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(netip.MustParseAddr(agent)) }
		allows := func(rule networkingv1.NetworkPolicyEgressRule) bool {
			port := len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.IntVal == 80 })
			return port && (len(rule.To) == 0 || slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
				return peer.IPBlock != nil && holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
			}))
		}
		reaches := slices.ContainsFunc(c.policies, func(policy networkingv1.NetworkPolicy) bool {
			return selects(&policy.Spec.PodSelector, p) && slices.ContainsFunc(policy.Spec.Egress, allows)
		})
		c.need(reaches == callsAWS, "%s reaches Pod Identity at %s: %v", name(p), agent, reaches)
	}
}

// usualConnections is PostgreSQL's default max_connections, less the three that it keeps for superusers.
const usualConnections = 97

func (c *checker) checkConnections() {
	total := 0
	for _, d := range c.deployments {
		container := d.Spec.Template.Spec.Containers[0]
		if !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "TRESTLE_DATABASE_URL" }) {
			continue
		}
		setting := "20"
		for _, m := range c.configMaps {
			if slices.ContainsFunc(container.EnvFrom, func(s corev1.EnvFromSource) bool { return s.ConfigMapRef != nil && s.ConfigMapRef.Name == m.Name }) {
				setting = cmp.Or(m.Data["TRESTLE_DATABASE_CONNS"], setting)
			}
		}
		each, err := strconv.Atoi(setting)
		c.need(err == nil, "%s: %v", d.Name, err)
		total += 2 * int(*d.Spec.Replicas) * each // In a rollout, the old replicas drain beside the new.
	}
	c.need(total <= usualConnections, "a rollout may open %d connections to PostgreSQL, which usually allows %d", total, usualConnections)
}
