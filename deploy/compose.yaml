# The hotkey's file must be readable by uid 10001. In this folder:
#   export HOTKEY=~/.bittensor/wallets/validator/hotkeys/default
#   docker compose run --rm regnal init --netuid 34 --hotkey /wallet/hotkey --suite /suites/suite.yaml --store s3://models
#   docker compose up --detach
services:
  regnal:
    build:
      context: ..
      dockerfile: deploy/Containerfile
      # args: { FEATURES: cuda, BASE: "docker.io/nvidia/cuda:13.0.0-runtime-ubuntu24.04" }
    # gpus: all
    command: [run, --json]
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # A core dump would hold the hotkey.
    ulimits: { core: 0 }
    environment: [REGNAL_PASSWORD, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
    volumes:
      # The one file, since the coldkey lies beside it.
      - ${HOTKEY:?set HOTKEY to the path of the hotkey's file}:/wallet/hotkey:ro
      - ${SUITES:-./suites}:/suites:ro
      # The configuration and the data directory.
      - data:/node
      - cache:/cache
volumes:
  data:
  cache:
