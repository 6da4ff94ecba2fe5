package node

import "time"

const LastOutput = lastOutput

// AwaitSpare returns once a process waits.
func (p *Pool) AwaitSpare() {
	for ; ; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		waiting := p.waiting
		p.mu.Unlock()
		if len(waiting) > 0 {
			<-waiting[0].started
			return
		}
	}
}
