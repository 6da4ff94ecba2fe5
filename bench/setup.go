package main

import (
	"fmt"
	"time"
)

// largeSetup makes 300 MB that do not compress, in 15,000 files, as a large virtual environment has.
const largeSetup = `"setup": {"run": "cd $SETUP_DIR; for i in $(seq 150); do mkdir $i; head -c 2000000 /dev/urandom | split -b 20000 - $i/; done"}`

func setupStart(b *bench) error {
	return b.with(func(s *server) error {
		const counts = `import { readdirSync } from "node:fs";
			export default (input) => { if (input && readdirSync(process.env.SETUP_DIR, { recursive: true }).length !== 15150) throw new Error("files are missing"); };`
		if err := s.deploy("plain", "", counts); err != nil {
			return err
		}
		if err := s.deploy("large", largeSetup, counts); err != nil {
			return err
		}
		if err := s.run("large", "true"); err != nil {
			return err
		}
		pause := func() error {
			time.Sleep(300 * time.Millisecond)
			return nil
		}
		plain := func() error { return s.run("plain", "") }
		times, err := medians(50, pause, plain, func() error { return s.run("large", "") })
		if err != nil {
			return err
		}
		measure{"A run with a cached set-up of 300 MB: median", times[1], "ms", "With none", times[0]}.adds(50)

		// With more set-ups in turn than the worker keeps processes for, each run starts its own.
		const others = 6
		for i := range others {
			if err := s.deploy(fmt.Sprint("other-", i), fmt.Sprintf(`"setup": {"run": "touch $SETUP_DIR/%d"}`, i), counts); err != nil {
				return err
			}
		}
		displace := func() error {
			for i := range others {
				if err := s.run(fmt.Sprint("other-", i), ""); err != nil {
					return err
				}
			}
			return pause()
		}
		if times, err = medians(15, displace, plain, func() error { return s.run("large", "") }); err != nil {
			return err
		}
		measure{"The same, when no process waits for that set-up", times[1], "ms", "With none", times[0]}.adds(50)
		return nil
	})
}
