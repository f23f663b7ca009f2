# Starts one run for each file that lands in a bucket. See docs/triggers.md.
# Needs the Secret bucket, with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT.
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata:
  name: new-files
spec:
  params:
    path: {type: string}
  defaults:
    connections: [{name: bucket, prefix: BUCKET_}]
  files:
    inbox.py: |
      import os

      from obstore.store import S3Store


      def bucket():
          keys = {name.removeprefix("BUCKET_"): value for name, value in os.environ.items() if name.startswith("BUCKET_")}
          return S3Store("data", config=keys, client_options={"allow_http": True})


      def files():
          """A file that is written again has another id, and so gets another run."""
          found = bucket().list("inbox").collect()
          return [{"id": f"{each['path']} {each['e_tag']}", "params": {"path": each["path"]}} for each in found]


      def count_lines(path):
          return len(bytes(bucket().get(path).bytes()).splitlines())
  triggers:
    - poll:
        interval: 30s
        python: {callable: "inbox:files"}
  tasks:
    - name: count
      python: {callable: "inbox:count_lines", args: ["{{ params.path }}"]}
