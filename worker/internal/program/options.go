package program

import (
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// checkOptions refuses a field that another would leave unread. The SDK has
// done so already, in its own words, but a program need not use it.
func checkOptions(call *hostv1.Call) error {
	agent, workflow := call.GetAgent(), call.GetWorkflow()
	switch {
	case agent.GetBuiltinSet() != "" && len(agent.GetBuiltinNames()) > 0:
		return clash("builtin_names", "builtin_set")
	case workflow.GetMethod() != "schedule" && workflow.GetCron()+workflow.GetRate()+workflow.GetAt()+workflow.GetTimezone() != "":
		return clash("cron, rate, at and timezone", "the method "+workflow.GetMethod())
	case call.GetWrites() && call.GetUnrecorded():
		return fault.New(fault.Validation, `the option "effects" of shell() has no meaning where commands are not recorded`).
			WithHint("give it to the step() or the tool that runs the command")
	case call.GetSession().GetOpen() != nil && call.GetSession().GetId() != "":
		return clash("id", "open")
	}
	for _, a := range agent.GetAttachments() {
		if a.GetData() != "" && a.GetUrl() != "" {
			return clash("data", "url")
		}
	}
	for _, s := range agent.GetMcp() {
		if stdio := s.GetTransport() == "stdio"; stdio && len(s.GetUrl())+len(s.GetHeaders()) > 0 {
			return clash("url and headers", "the transport stdio")
		} else if !stdio && len(s.GetCommand())+len(s.GetArgs())+len(s.GetEnv())+len(s.GetCwd()) > 0 {
			return clash("command, args, env and cwd", "the transport "+s.GetTransport())
		}
	}
	return nil
}

func clash(fields, with string) error {
	return fault.New(fault.Validation, "%s cannot go with %s", fields, with).WithHint("leave out one or the other")
}
