package main

import "fmt"

const flowImports = `import { Chain, Map, tool } from "@trestle/sdk/define"; const node = (more) => tool({ name: "double", input: {}, run: (n) => 2 * n, ...more });`

func flowMap(b *bench) error {
	return b.with(func(s *server) error {
		if err := s.deploy("map", "", flowImports+`export default Map({ id: "map", over: (n) => [...Array(n).keys()], each: node() });`); err != nil {
			return err
		}
		over := func(items int) func() error {
			return func() error { return s.run("map", fmt.Sprint(items)) }
		}
		took, err := medians(5, s.settle, over(0), over(1000), over(10_000))
		if err != nil {
			return err
		}
		measure{what: "Each of a Map's 1,000 tool nodes", figure: (took[1] - took[0]) / 1000, unit: "ms"}.under(2)
		measure{"A Map of 10,000", took[2] - took[0], "ms", "Of 1,000", took[1] - took[0]}.atMost(12)
		return nil
	}, "--max-map-items", "10000")
}

// flowParked takes minutes, as each flow starts Node before it waits.
func flowParked(b *bench) error {
	empty, err := b.typicalStart()
	if err != nil {
		return err
	}
	s, err := b.startServer("--park-after", "0s")
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.deploy("waiter", "", flowImports+`export default Chain({ id: "waiter", steps: [node({ approval: true })] });`); err != nil {
		return err
	}
	if err := s.parkMany("flows", "1"); err != nil {
		return err
	}
	s.close()
	for _, waiting := range []int{manyParked, 10 * manyParked} {
		if waiting > manyParked {
			if err := b.copyRuns(waiting); err != nil {
				return err
			}
		}
		loaded, err := b.typicalStart()
		if err != nil {
			return err
		}
		measure{fmt.Sprintf("A restart with %s of them, until the API answers", count(waiting)), loaded, "ms", "With none", empty}.atMost(2)
	}
	return nil
}
