"""Connect a live Label Studio project to a running `crowdsift run --listen 8090 --out live/`.

LABEL_STUDIO_API_KEY=... python examples/label_studio.py http://localhost:8080 1 http://localhost:8090

The arguments are Label Studio's address, the project's number and crowdsift's address. The key is
a legacy token. If CROWDSIFT_TOKEN is set, Label Studio is told to send it.
"""

import json
import os
import sys
from urllib.request import Request, urlopen

label_studio, project, crowdsift = sys.argv[1:]
token = os.environ.get("CROWDSIFT_TOKEN")
webhook = {
    "project": int(project),
    "url": crowdsift,
    "send_payload": True,
    "send_for_all_actions": False,
    "actions": ["ANNOTATION_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_DELETED"],
    "headers": {"Authorization": f"Bearer {token}"} if token else {},
}
headers = {
    "Authorization": f"Token {os.environ['LABEL_STUDIO_API_KEY']}",
    "Content-Type": "application/json",
}
request = Request(
    f"{label_studio.rstrip('/')}/api/webhooks/", json.dumps(webhook).encode(), headers
)
with urlopen(request, timeout=30) as response:
    print(f"Webhook {json.load(response)['id']} now sends project {project} to {crowdsift}")
