package gateway

// mcpTool is an RPC offered as a tool. Its arguments are the request's fields.
type mcpTool struct {
	name, method, description string
	// fixed is JSON for the fields that the tool sets itself.
	fixed string
}

const aboutWait = "With wait, it answers when the run has ended, or after 50 seconds with the run as it stands; get_run can then wait again."

var mcpTools = []mcpTool{
	{"list_workflows", "runner.v1.WorkflowService/ListWorkflows", "List the org's workflows.", ""},
	{"get_workflow", "runner.v1.WorkflowService/GetWorkflow", "Read a workflow, by its slug or ID, with its descriptor, README, versions and schedules.", ""},
	{"enable_workflow", "runner.v1.WorkflowService/SetWorkflowEnabled", "Allow new runs of a workflow.", `{"enabled":true}`},
	{"disable_workflow", "runner.v1.WorkflowService/SetWorkflowEnabled", "Refuse new runs of a workflow, and stop its triggers.", `{"enabled":false}`},

	{"create_schedule", "runner.v1.ScheduleService/CreateSchedule",
		`Schedule a workflow. Set exactly one of when.cron, when.rate (such as "5 minutes") and when.at (an ISO time). inputJson is JSON text.`, ""},
	{"list_schedules", "runner.v1.ScheduleService/ListSchedules", "List schedules and cron triggers, with their next times.", ""},
	{"pause_schedule", "runner.v1.ScheduleService/SetSchedulePaused", "Stop a schedule from firing.", `{"paused":true}`},
	{"resume_schedule", "runner.v1.ScheduleService/SetSchedulePaused", "Let a paused schedule fire again.", `{"paused":false}`},
	{"delete_schedule", "runner.v1.ScheduleService/DeleteSchedule", "Delete a schedule that is not in a descriptor.", ""},

	{"trigger_run", "runner.v1.RunService/StartRun",
		"Start a run of a workflow. inputJson is JSON text. tags are names with values to find it by, and a higher priority (-100 to 100) goes first. " + aboutWait, `{"modelScript":""}`},
	{"list_runs", "runner.v1.RunService/ListRuns",
		`List runs, newest first, that pass all filters: tags (names with values), since and until (ISO times of creation), ` +
			`environment (a name, or "base") and errorCode. With count, it also gives their total.`, ""},
	{"get_run", "runner.v1.RunService/GetRun", "Read a run's status, input, output, error and usage. " + aboutWait, ""},
	{"get_run_events", "runner.v1.RunService/StreamEvents",
		"Read a run's next events, up to 500. For more, call again with afterCursor set to the last one's cursor.", `{"follow":false}`},
	{"cancel_run", "runner.v1.RunService/CancelRun", "Cancel a run.", ""},

	{"list_inputs", "runner.v1.GateService/ListGates", "List the questions that runs are waiting on.", ""},
	{"respond_input", "runner.v1.GateService/AnswerGate", "Answer a question. key is its ID or its key. Give value, or for a multiselect, values.", ""},

	{"list_environments", "auth.v1.EnvironmentService/ListEnvironments", "List the environments.", ""},
	{"create_environment", "auth.v1.EnvironmentService/CreateEnvironment", "Make an environment.", ""},
	{"delete_environment", "auth.v1.EnvironmentService/DeleteEnvironment", "Delete an environment with its variables, secrets and schedules, once its runs have ended.", ""},
	{"list_variables", "auth.v1.VariableService/ListVariables", "List the variables of an environment, or with none, of the base.", ""},
	{"set_variable", "auth.v1.VariableService/SetVariable", "Set a variable. It is no place for a secret.", ""},
	{"delete_variable", "auth.v1.VariableService/DeleteVariable", "Delete a variable.", ""},
	{"list_secrets", "auth.v1.SecretService/ListSecrets", "List the names of secrets. Values cannot be read.", ""},

	{"show_workspace", "runner.v1.WorkspaceService/ListWorkspaces", "List a workflow's saved workspaces, with their sizes.", ""},
	{"reset_workspace", "runner.v1.WorkspaceService/ResetWorkspace", "Empty one saved workspace and its history, for good.", ""},
}
