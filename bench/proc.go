package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// megabytes reads a figure that Linux keeps of a process's memory, such as VmRSS or Pss.
func megabytes(pid int, name string) (float64, error) {
	file := "status"
	if name == "Pss" {
		file = "smaps_rollup"
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	rest, _, _ = strings.Cut(rest, "kB")
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(rest), 64)
	return kibibytes * 1024 / 1e6, err
}

// family lists a process and its descendants.
func family(pid int) []int {
	all := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // A thread may end meanwhile.
		for child := range strings.FieldsSeq(string(text)) {
			id, _ := strconv.Atoi(child)
			all = append(all, family(id)...)
		}
	}
	return all
}

// share adds up the processes' proportional set sizes. Those that have ended have none.
func share(pids []int) (total float64) {
	for _, pid := range pids {
		size, _ := megabytes(pid, "Pss")
		total += size
	}
	return total
}

// processorTime is what the living processes have used themselves, in milliseconds.
func processorTime(pids ...int) (total float64) {
	for _, pid := range pids {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:])); len(fields) > 12 {
			total += ticks(fields[11:13])
		}
	}
	return total
}

// machineTime is what all processes and the kernel have used, in milliseconds.
func machineTime() float64 {
	text, _ := os.ReadFile("/proc/stat")
	fields := strings.Fields(string(text))
	return ticks(fields[1:4]) + ticks(fields[6:8])
}

func ticks(fields []string) (milliseconds float64) {
	for _, field := range fields {
		n, _ := strconv.ParseFloat(field, 64)
		milliseconds += 10 * n
	}
	return milliseconds
}
