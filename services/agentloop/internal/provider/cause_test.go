package provider

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func TestCausesInVendorsWords(t *testing.T) {
	for _, c := range []struct {
		status  int
		message string
		cause   Cause
		window  int
		wait    time.Duration
	}{
		{400, "prompt is too long: 215000 tokens > 200000 maximum", Overflow, 200000, 0},
		{400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", Overflow, 200000, 0},
		{400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens", Overflow, 65536, 0},
		{400, "Input tokens exceed the configured limit of 272000 tokens.", Overflow, 272000, 0},
		{400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", Overflow, 1048576, 0},
		{400, "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it", Overflow, 4096, 0},
		{400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length", Overflow, 32768, 0},
		{400, "Input is too long for requested model.", Overflow, 0, 0},
		{429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000.", Overflow, 30000, 0},
		{413, "Request exceeds the maximum size", Overflow, 0, 0},
		{429, "Rate limit reached for gpt-4o on tokens per min (TPM): Limit 30000, Used 29000. Please try again in 1m2.5s.", RateLimit, 0, 62500 * time.Millisecond},
		{429, "Too many tokens, please wait before trying again.", RateLimit, 0, 0},
		{429, "You exceeded your current quota, please check your plan and billing details. Please retry in 12.5s.", RateLimit, 0, 12500 * time.Millisecond},
		{429, "Reduce the context length or retry after 20 seconds.", RateLimit, 0, 20 * time.Second},
		{400, "Your credit balance is too low to access the API.", Account, 0, 0},
		{400, "Invalid content type. image_url is only supported by certain models.", File, 0, 0},
		{500, "image input is not supported", File, 0, 0},
		{500, "Context size has been exceeded.", 0, 0, 0},
		{400, "API key not valid. Please pass a valid API key.", Account, 0, 0},
		{404, "model 'llama3.2-vision' not found", Account, 0, 0},
		{404, "No endpoints found that support image input", File, 0, 0},
		{500, "could not open file", 0, 0, 0},
		{400, "temperature is out of range", Request, 0, 0},
	} {
		f := statusFailure(&http.Response{StatusCode: c.status}, fmt.Appendf(nil, `{"error":{"message":%q}}`, c.message))
		if f.Cause != c.cause || f.Window != c.window || f.RetryAfter != c.wait || f.Transient != (c.cause == RateLimit || c.cause == 0) {
			t.Errorf("%d %q gave %+v", c.status, c.message, *f)
		}
	}
}
