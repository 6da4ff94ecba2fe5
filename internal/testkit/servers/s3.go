package servers

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"
)

// Bucket is the bucket that an S3Server starts with.
const Bucket = "test"

const region = "us-east-1"

// S3Server is SeaweedFS behind its S3 gateway. Use Kill, not Stop: it has
// written all that it acknowledged, and takes many seconds to end by itself.
type S3Server struct {
	Process
	// URL is the endpoint.
	URL                  string
	AccessKey, SecretKey string
	hasBucket, hasObject bool
}

// StartS3 starts a new server in dir. That takes over 10 s, for which a new
// master refuses to make a volume.
func StartS3(dir string) (*S3Server, error) {
	program, err := Find("weed")
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(8)
	if err != nil {
		return nil, err
	}
	s := &S3Server{URL: "http://" + loopback(ports[0]), AccessKey: "trestle", SecretKey: rand.Text()}
	args := []string{
		program, "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0",
		"-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=100ms", "-master.heartbeatInterval=50ms",
		"-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
		// It has no setting for where these sockets go, and leaves them behind.
		if _, err := atExit(`rm -f "$1"`, "/tmp/seaweedfs-"+part+"-grpc-"+ports[2*i+1]+".sock"); err != nil {
			return nil, err
		}
	}
	s.Process = Process{
		Args: args, Dir: dir, Ready: s.ready,
		Env: []string{
			"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_EC2_METADATA_DISABLED=true",
			"WEED_JWT_SIGNING_KEY=" + rand.Text(), "WEED_JWT_FILER_SIGNING_KEY=" + rand.Text(),
			"WEED_MASTER_VOLUME_GROWTH_COPY_1=1", // Not seven for each bucket.
		},
	}
	return s, s.Start()
}

// BucketURL is Bucket's address, in the form of --bucket-url.
func (s *S3Server) BucketURL() string {
	return "s3://" + Bucket + "?region=" + region + "&endpoint=" + s.URL + "&use_path_style=true"
}

// Open returns a client of a bucket.
func (s *S3Server) Open(ctx context.Context, name string) (*blob.Bucket, error) {
	keys := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: s.AccessKey, SecretAccessKey: s.SecretKey}, nil
	})
	return s3blob.OpenBucket(ctx, s3.New(s3.Options{Region: region, BaseEndpoint: &s.URL, UsePathStyle: true, Credentials: keys}), name, nil)
}

// ClientEnv gives the AWS SDK this server's credentials, and no others to look for.
func (s *S3Server) ClientEnv() map[string]string {
	return map[string]string{
		"AWS_ACCESS_KEY_ID": s.AccessKey, "AWS_SECRET_ACCESS_KEY": s.SecretKey, "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_CONFIG_FILE": "/dev/null", "AWS_SHARED_CREDENTIALS_FILE": "/dev/null", "AWS_EC2_METADATA_DISABLED": "true",
	}
}

// ready stores and reads an object, since the gateway answers before its volumes do.
func (s *S3Server) ready(ctx context.Context) error {
	if !s.hasBucket {
		if err := s.call(ctx, http.MethodPut, Bucket, ""); err != nil {
			return err
		}
		s.hasBucket = true
	}
	if !s.hasObject {
		if err := s.call(ctx, http.MethodPut, Bucket+"/ready", "ready"); err != nil {
			return err
		}
		s.hasObject = true
	}
	return s.call(ctx, http.MethodGet, Bucket+"/ready", "")
}

func (s *S3Server) call(ctx context.Context, method, path, body string) error {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+"/"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	req.Header.Set("X-Amz-Content-Sha256", digest)
	credentials := aws.Credentials{AccessKeyID: s.AccessKey, SecretAccessKey: s.SecretKey}
	if err := signer.NewSigner().SignHTTP(ctx, credentials, req, digest, "s3", region, time.Now()); err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s /%s: %s: %s", method, path, resp.Status, answer)
	}
	return err
}
