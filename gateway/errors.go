package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// lingerTime is how long the rest of a refused upload is taken and dropped.
const lingerTime = 5 * time.Second

var errorWriter = connect.NewErrorWriter()

// refuse answers in the request's own protocol, and at once, however much of the
// body is still to come. Many HTTP/1 clients read nothing until they have sent it
// all, and would see only a broken connection if we closed it under them, so the
// rest is then dropped.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if r.ProtoMajor > 1 || r.ContentLength >= 0 && r.ContentLength <= smallHookBytes {
		writeError(w, r, err)
		return
	}
	// Each step fails only if the client has gone, or has had its time.
	answer, control := &bufferedResponse{ResponseWriter: w}, http.NewResponseController(w)
	writeError(answer, r, err)
	w.Header().Set("Content-Length", strconv.Itoa(answer.body.Len()))
	w.Header().Set("Connection", "close")
	_ = control.EnableFullDuplex()
	w.WriteHeader(cmp.Or(answer.status, http.StatusOK))
	_, _ = answer.body.WriteTo(w)
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(lingerTime))
	_, _ = io.Copy(io.Discard, r.Body)
}

// writeError gives the chat route plain text, since useChat makes the whole body its error's message.
// A write fails only if the client has gone.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	refusal := public(err)
	if !strings.HasPrefix(r.URL.Path, chatPath) {
		_ = errorWriter.Write(w, r, refusal)
		return
	}
	asConnect := &bufferedResponse{ResponseWriter: w}
	_ = errorWriter.Write(asConnect, r, refusal)
	http.Error(w, errorText(refusal), cmp.Or(asConnect.status, http.StatusBadRequest))
}

// bufferedResponse holds an answer back until its length is known.
type bufferedResponse struct {
	http.ResponseWriter
	status int
	body   bytes.Buffer
}

func (b *bufferedResponse) WriteHeader(status int)      { b.status = status }
func (b *bufferedResponse) Write(p []byte) (int, error) { return b.body.Write(p) }

// public turns a failure into Connect's form, with Trestle's Error as a detail.
func public(err error) error {
	if err == nil {
		return nil
	}
	st := status.Convert(err)
	if own, ok := errors.AsType[*connect.Error](err); ok {
		if own.Code() != connect.CodeResourceExhausted || len(own.Details()) > 0 {
			return own
		}
		st = status.New(codes.ResourceExhausted, own.Message())
	}
	if len(st.Details()) == 0 && st.Code() == codes.ResourceExhausted {
		// Connect and gRPC say this of a message that is too large, which no retry mends.
		st = fault.New(fault.LimitExceeded, "%s", st.Message()).WithHint("send less at once").GRPCStatus()
	}
	if len(st.Details()) == 0 && st.Code() == codes.Unavailable {
		// gRPC's own text names addresses inside the mesh.
		st = fault.New(fault.Unavailable, "a service behind the gateway is unavailable").WithHint("try again").GRPCStatus()
	}
	out := connect.NewError(connect.Code(st.Code()), errors.New(st.Message()))
	if fault.Is(err, fault.RateLimit) {
		out.Meta().Set("Retry-After", "1") // A header, or for gRPC a trailer. Rates are counted by the second.
	}
	for _, detail := range st.Proto().GetDetails() {
		if d, err := connect.NewErrorDetail(detail); err == nil {
			out.AddDetail(d)
		}
	}
	return out
}

// errorText is a public error in one line, for a page or a model.
func errorText(err error) string {
	refusal, _ := errors.AsType[*connect.Error](err)
	for _, detail := range refusal.Details() {
		if value, _ := detail.Value(); value != nil {
			if own, ok := value.(*apiv1.Error); ok {
				return own.GetCode() + ": " + refusal.Message()
			}
		}
	}
	return refusal.Error()
}
