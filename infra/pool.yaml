AWSTemplateFormatVersion: "2010-09-09"
Description: "Spillway: one pool. An Auto Scaling group, how its machines start, and what they may do."

# AgentUrl holds an import, which cfn-lint takes for the same value output twice.
Metadata: {cfn-lint: {config: {ignore_checks: [W6001]}}}

Parameters:
  Name:
    Type: String
    Description: The deployment's name, as in spillway.toml. Its storage stack must exist.
  Pool:
    Type: String
  InstanceType1:
    Type: String
    Description: The first choice. Empty for an adopted group, for which only the policy is made.
    Default: ""
  # A template cannot map over a list, so each further choice is a parameter.
  InstanceType2: {Type: String, Default: ""}
  InstanceType3: {Type: String, Default: ""}
  InstanceType4: {Type: String, Default: ""}
  InstanceType5: {Type: String, Default: ""}
  InstanceType6: {Type: String, Default: ""}
  InstanceType7: {Type: String, Default: ""}
  InstanceType8: {Type: String, Default: ""}
  InstanceType9: {Type: String, Default: ""}
  InstanceType10: {Type: String, Default: ""}
  MaxWorkers:
    Type: Number
    MinValue: 0
  WarmWorkers:
    Type: Number
    MinValue: 0
    Default: 0
  Spot:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  ImageId:
    Type: String
    Default: ""
  ImageParameter:
    Type: String
    Description: The SSM parameter that names the image, if there is no ImageId.
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
  RootDevice:
    Type: String
    Description: The image's root device. /dev/sda1 for Ubuntu, /dev/xvda for Amazon Linux.
    Default: /dev/sda1
  DiskGiB:
    Type: Number
    Default: 200
  DiskKey:
    Type: String
    Description: The ARN or alias of the KMS key that encrypts the disk. Empty for the account's default key for EBS.
    Default: ""
  Subnets:
    Type: String
    Description: Ids with commas between. Empty for the default VPC.
    Default: ""
  SecurityGroups:
    Type: String
    Description: Ids with commas between. Empty for a new group that lets nothing in.
  AgentKey:
    Type: String
    Description: Where the agent is in the deployment's bucket, under agent/. A new key replaces idle machines.
  AgentVersion:
    Type: String
    Description: For an agent that is overwritten under one key. A new value replaces idle machines.
    AllowedPattern: "[A-Za-z0-9._-]*"
    Default: ""
  TaskRoles:
    Type: String
    Description: The roles that tasks name, with commas between.
    Default: ""
  TaskSecrets:
    Type: String
    Description: The ARNs of the secrets that tasks name, with commas between.
    Default: ""
  SecretKeys:
    Type: String
    Description: The ARNs of the customer managed KMS keys of those secrets, with commas between.
    Default: ""
  Policies:
    Type: String
    Description: More policies for the machines' role, with commas between.
    Default: ""

Conditions:
  OwnsGroup: !Not [!Equals [!Ref InstanceType1, ""]]
  IsSpot: !Equals [!Ref Spot, "true"]
  IsMixed: !Or [!Condition IsSpot, !Condition HasType2]
  IsWarm: !And [!Condition OwnsGroup, !Not [!Equals [!Ref WarmWorkers, "0"]]]
  HasImageId: !Not [!Equals [!Ref ImageId, ""]]
  HasDiskKey: !Not [!Equals [!Ref DiskKey, ""]]
  HasSubnets: !Not [!Equals [!Ref Subnets, ""]]
  MakesSecurityGroup: !And [!Condition OwnsGroup, !Equals [!Ref SecurityGroups, ""]]
  LooksUpVpc: !And [!Condition MakesSecurityGroup, !Condition HasSubnets]
  HasTaskRoles: !Not [!Equals [!Ref TaskRoles, ""]]
  HasTaskSecrets: !Not [!Equals [!Ref TaskSecrets, ""]]
  HasSecretKeys: !Not [!Equals [!Ref SecretKeys, ""]]
  HasPolicies: !Not [!Equals [!Ref Policies, ""]]
  HasType2: !Not [!Equals [!Ref InstanceType2, ""]]
  HasType3: !Not [!Equals [!Ref InstanceType3, ""]]
  HasType4: !Not [!Equals [!Ref InstanceType4, ""]]
  HasType5: !Not [!Equals [!Ref InstanceType5, ""]]
  HasType6: !Not [!Equals [!Ref InstanceType6, ""]]
  HasType7: !Not [!Equals [!Ref InstanceType7, ""]]
  HasType8: !Not [!Equals [!Ref InstanceType8, ""]]
  HasType9: !Not [!Equals [!Ref InstanceType9, ""]]
  HasType10: !Not [!Equals [!Ref InstanceType10, ""]]

Resources:
  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    # CloudFormation skips an update that changes only outputs, which is all that a new agent does to an adopted pool.
    Metadata: {AgentKey: !Ref AgentKey}
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadOwnMailbox
            Effect: Allow
            Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
            Resource: {"Fn::ImportValue": {"Fn::Sub": "spillway:${Name}:table"}}
            Condition:
              ForAllValues:StringEquals:
                dynamodb:LeadingKeys: ["orders#${ec2:SourceInstanceARN}", "reports#${ec2:SourceInstanceARN}"]
          - Sid: WriteOwnReports
            Effect: Allow
            Action: ["dynamodb:PutItem", "dynamodb:DeleteItem"]
            Resource: {"Fn::ImportValue": {"Fn::Sub": "spillway:${Name}:table"}}
            Condition:
              ForAllValues:StringEquals:
                dynamodb:LeadingKeys: ["reports#${ec2:SourceInstanceARN}"]
          - Sid: AskForFiles
            Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:spillway-${Name}-grants
          - Sid: WriteLogs
            Effect: Allow
            Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/spillway/${Name}/*
          - Sid: FetchAgent
            Effect: Allow
            Action: s3:GetObject
            Resource: !Sub
              - arn:${AWS::Partition}:s3:::${Bucket}/agent/*
              - Bucket: {"Fn::ImportValue": {"Fn::Sub": "spillway:${Name}:bucket"}}
          - Sid: PullImages
            Effect: Allow
            Action: ["ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
            Resource: "*"
          # AmazonSSMManagedInstanceCore would also let a machine read every parameter in the account.
          - Sid: SessionManager
            Effect: Allow
            Action:
              - ssm:UpdateInstanceInformation
              - ssmmessages:CreateControlChannel
              - ssmmessages:CreateDataChannel
              - ssmmessages:OpenControlChannel
              - ssmmessages:OpenDataChannel
            Resource: "*"
          - !If
            - IsWarm
            - Sid: LeaveWarmPool
              Effect: Allow
              Action: autoscaling:CompleteLifecycleAction
              Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}
            - !Ref AWS::NoValue
          - !If
            - HasTaskRoles
            - {Sid: TaskRoles, Effect: Allow, Action: "sts:AssumeRole", Resource: !Split [",", !Ref TaskRoles]}
            - !Ref AWS::NoValue
          - !If
            - HasTaskSecrets
            - Sid: TaskSecrets
              Effect: Allow
              # The second lets the agent name the KMS key of a secret that it cannot decrypt.
              Action: ["secretsmanager:GetSecretValue", "secretsmanager:DescribeSecret"]
              Resource: !Split [",", !Ref TaskSecrets]
            - !Ref AWS::NoValue
          - !If
            - HasSecretKeys
            - Sid: SecretKeys
              Effect: Allow
              Action: kms:Decrypt
              Resource: !Split [",", !Ref SecretKeys]
              # A secret may be in any region.
              Condition:
                StringLike: {"kms:ViaService": "secretsmanager.*"}
            - !Ref AWS::NoValue

  WorkerRole:
    Type: AWS::IAM::Role
    Condition: OwnsGroup
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: !If [HasPolicies, !Split [",", !Sub "${WorkerPolicy},${Policies}"], [!Ref WorkerPolicy]]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Condition: OwnsGroup
    Properties:
      Roles: [!Ref WorkerRole]

  # Never attached, and free. A template has no other way to learn a subnet's VPC.
  VpcLookup:
    Type: AWS::EC2::NetworkInterface
    Condition: LooksUpVpc
    Properties:
      Description: Tells the Spillway pool's template which VPC its subnets are in
      SubnetId: !Select [0, !Split [",", !Ref Subnets]]

  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: MakesSecurityGroup
    Properties:
      GroupDescription: Spillway workers accept no connection
      VpcId: !If [LooksUpVpc, !GetAtt VpcLookup.VpcId, !Ref "AWS::NoValue"]

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Condition: OwnsGroup
    Properties:
      LaunchTemplateName: !Ref AWS::StackName
      LaunchTemplateData:
        ImageId: !If [HasImageId, !Ref ImageId, !Sub "{{resolve:ssm:${ImageParameter}}}"]
        InstanceType: !Ref InstanceType1
        IamInstanceProfile: {Arn: !GetAtt WorkerProfile.Arn}
        SecurityGroupIds: !If [MakesSecurityGroup, [!GetAtt SecurityGroup.GroupId], !Split [",", !Ref SecurityGroups]]
        # One hop keeps the machine's role out of containers.
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
        BlockDeviceMappings:
          - DeviceName: !Ref RootDevice
            Ebs:
              Encrypted: true
              KmsKeyId: !If [HasDiskKey, !Ref DiskKey, !Ref "AWS::NoValue"]
              VolumeType: gp3
              VolumeSize: !Ref DiskGiB
              DeleteOnTermination: true
        UserData:
          Fn::Base64: !Sub
            - |
              #!/bin/bash
              # Needs only systemd, curl, and the python3 that cloud-init runs on.
              # ${AgentVersion}
              set -euo pipefail
              id spillway || useradd --system --create-home --shell /usr/sbin/nologin spillway

              cat >/usr/local/sbin/spillway-sign <<'SIGN'
              """Reads instance metadata's keys, and prints a signed request as a config for curl.

              curl's own --aws-sigv4 leaves the session token unsigned on Ubuntu 22.04 and RHEL 9, which S3 refuses.
              """
              import hashlib, hmac, json, sys, time, urllib.parse

              region, service, url, body = sys.argv[1:]
              keys, target = json.load(sys.stdin), urllib.parse.urlsplit(url)
              now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
              payload = hashlib.sha256(body.encode()).hexdigest()
              headers = [("host", target.netloc), ("x-amz-content-sha256", payload), ("x-amz-date", now),
                         ("x-amz-security-token", keys["Token"])]
              names = ";".join(name for name, _ in headers)
              request = ["POST" if body else "GET", target.path, "", *map(":".join, headers), "", names, payload]
              scope = [now[:8], region, service, "aws4_request"]
              digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
              signature = ("AWS4" + keys["SecretAccessKey"]).encode()
              for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), digest])]:
                  signature = hmac.new(signature, part.encode(), "sha256").digest()
              credential = "/".join([keys["AccessKeyId"], *scope])
              proof = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature.hex()}"
              for name, value in [*headers, ("authorization", proof)]:
                  print(f'header = "{name}: {value}"')
              print(f'url = "{url}"')
              if body:
                  print(f'data = "{body}"')
              SIGN

              cat >/usr/local/sbin/spillway-start <<'SCRIPT'
              #!/bin/bash
              set -euo pipefail
              suffix=${AWS::URLSuffix}
              imds=${!AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest
              call() { curl -fsS --retry 5 --connect-timeout 10 --speed-time 60 "$@"; }
              metadata() {
                local token
                token=$(call -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' "$imds/api/token") &&
                  call -H "X-aws-ec2-metadata-token: $token" "$imds/meta-data/$1"
              }
              # Takes a service, a path, a body and flags for curl. The keys go through pipes, because any user can read
              # a command line.
              signed() {
                local role keys url=${!AWS_ENDPOINT_URL:-https://$1.$AWS_REGION.$suffix}$2
                role=$(metadata iam/security-credentials/) && keys=$(metadata "iam/security-credentials/$role") &&
                  printf %s "$keys" | python3 -I /usr/local/sbin/spillway-sign "$AWS_REGION" "$1" "$url" "$3" |
                  call --config - "${!@:4}"
              }
              instance=$(metadata instance-id)

              # A machine bound for the warm pool lets the hook time out, which gives the agent time to set it up. One
              # bound for service may be up before the hook waits, so it tries for as long as the hook could last.
              if [ "$*" = enter-service ]; then
                until [ "$(metadata autoscaling/target-lifecycle-state)" = InService ]; do sleep 2; done
                action="Action=CompleteLifecycleAction&Version=2011-01-01&LifecycleActionResult=CONTINUE"
                action+="&AutoScalingGroupName=${AWS::StackName}&LifecycleHookName=warm&InstanceId=$instance"
                for ((try = 1; try <= 75; try++)); do
                  signed autoscaling / "$action" && exit
                  sleep $((try < 10 ? try : 10))
                done
                echo 'no lifecycle action waits for this machine' >&2
                exit
              fi

              agent=/usr/local/bin/spillway-agent
              if [ ! -x $agent ]; then
                signed s3 "/${Bucket}/${AgentKey}" '' -o $agent.part ||
                  { echo "cannot fetch the agent from s3://${Bucket}/${AgentKey}" >&2; exit 1; }
                chmod 755 $agent.part
                mv $agent.part $agent
              fi

              # Trials run as this user, and must not borrow the machine's role.
              rule=(OUTPUT --destination 169.254.169.254 --match owner --uid-owner spillway --jump REJECT)
              iptables --check "${!rule[@]}" 2>/dev/null || iptables --insert "${!rule[@]}" ||
                echo 'no iptables: trials can read instance metadata' >&2

              exec $agent --deployment ${Name} --pool ${Pool} --state-dir /var/lib/spillway --user spillway \
                --instance-arn "arn:${AWS::Partition}:ec2:$AWS_REGION:${AWS::AccountId}:instance/$instance"
              SCRIPT
              chmod 755 /usr/local/sbin/spillway-start

              cat >/etc/systemd/system/spillway-agent.service <<'UNIT'
              [Unit]
              Description=Spillway agent
              Wants=network-online.target
              After=network-online.target docker.service
              StartLimitIntervalSec=0

              [Service]
              Environment=AWS_REGION=${AWS::Region}
              ExecStart=/usr/local/sbin/spillway-start
              Restart=on-failure
              RestartSec=2
              Delegate=yes
              TimeoutStopSec=10min
              KillMode=mixed
              OOMPolicy=continue
              # The console is all that is left of a machine whose agent never reported.
              StandardOutput=journal+console

              [Install]
              WantedBy=multi-user.target
              UNIT
              # Ubuntu restarts a service whenever apt updates a library that it uses, which would end its trials.
              mkdir -p /etc/needrestart/conf.d
              echo '$nrconf{override_rc}{qr(^spillway-agent)} = 0;' >/etc/needrestart/conf.d/spillway.conf
              systemctl enable --now --no-block spillway-agent.service

              # A unit of its own, because the agent can limit a trial's memory only if it is alone in its cgroup.
              if [ ${WarmWorkers} -gt 0 ]; then
                cat >/etc/systemd/system/spillway-enter-service.service <<'UNIT'
              [Unit]
              Description=Tells Auto Scaling that this Spillway machine is ready
              Wants=network-online.target
              After=network-online.target
              StartLimitIntervalSec=0

              [Service]
              Environment=AWS_REGION=${AWS::Region}
              ExecStart=/usr/local/sbin/spillway-start enter-service
              Restart=on-failure
              RestartSec=2

              [Install]
              WantedBy=multi-user.target
              UNIT
                systemctl enable --now --no-block spillway-enter-service.service
              fi
            - Bucket: {"Fn::ImportValue": {"Fn::Sub": "spillway:${Name}:bucket"}}

  # No DesiredCapacity and no UpdatePolicy: either would let a stack update end running trials.
  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    Condition: OwnsGroup
    Properties:
      AutoScalingGroupName: !Ref AWS::StackName
      MinSize: "0"
      MaxSize: !Ref MaxWorkers
      NewInstancesProtectedFromScaleIn: true
      AvailabilityZones: !If [HasSubnets, !Ref "AWS::NoValue", !GetAZs ""]
      VPCZoneIdentifier: !If [HasSubnets, !Split [",", !Ref Subnets], !Ref "AWS::NoValue"]
      LaunchTemplate: !If
        - IsMixed
        - !Ref AWS::NoValue
        - {LaunchTemplateId: !Ref LaunchTemplate, Version: !GetAtt LaunchTemplate.LatestVersionNumber}
      MixedInstancesPolicy: !If
        - IsMixed
        - InstancesDistribution:
            OnDemandAllocationStrategy: prioritized
            OnDemandPercentageAboveBaseCapacity: !If [IsSpot, 0, 100]
            SpotAllocationStrategy: price-capacity-optimized
          LaunchTemplate:
            LaunchTemplateSpecification:
              LaunchTemplateId: !Ref LaunchTemplate
              Version: !GetAtt LaunchTemplate.LatestVersionNumber
            Overrides:
              - InstanceType: !Ref InstanceType1
              - !If [HasType2, {InstanceType: !Ref InstanceType2}, !Ref "AWS::NoValue"]
              - !If [HasType3, {InstanceType: !Ref InstanceType3}, !Ref "AWS::NoValue"]
              - !If [HasType4, {InstanceType: !Ref InstanceType4}, !Ref "AWS::NoValue"]
              - !If [HasType5, {InstanceType: !Ref InstanceType5}, !Ref "AWS::NoValue"]
              - !If [HasType6, {InstanceType: !Ref InstanceType6}, !Ref "AWS::NoValue"]
              - !If [HasType7, {InstanceType: !Ref InstanceType7}, !Ref "AWS::NoValue"]
              - !If [HasType8, {InstanceType: !Ref InstanceType8}, !Ref "AWS::NoValue"]
              - !If [HasType9, {InstanceType: !Ref InstanceType9}, !Ref "AWS::NoValue"]
              - !If [HasType10, {InstanceType: !Ref InstanceType10}, !Ref "AWS::NoValue"]
        - !Ref AWS::NoValue
      Tags:
        - {Key: Name, Value: !Ref "AWS::StackName", PropagateAtLaunch: true}
        - {Key: "spillway:deployment", Value: !Ref Name, PropagateAtLaunch: true}
        - {Key: "spillway:pool", Value: !Ref Pool, PropagateAtLaunch: true}

  # Without it, a machine bound for the warm pool would be stopped halfway through its first boot.
  WarmHook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: IsWarm
    Properties:
      AutoScalingGroupName: !Ref Group
      LifecycleHookName: warm
      LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
      HeartbeatTimeout: 600
      DefaultResult: CONTINUE

  WarmPool:
    Type: AWS::AutoScaling::WarmPool
    Condition: IsWarm
    DependsOn: WarmHook
    Properties:
      AutoScalingGroupName: !Ref Group
      # With the two equal, the pool holds exactly this many. No reuse: a fenced machine never works again.
      MinSize: !Ref WarmWorkers
      MaxGroupPreparedCapacity: !Ref WarmWorkers
      PoolState: Stopped

Outputs:
  WorkerPolicy:
    Description: Attach this to the role of an adopted group's machines.
    Value: !Ref WorkerPolicy
  WorkerRole:
    Condition: OwnsGroup
    Description: What a task's role must trust.
    Value: !GetAtt WorkerRole.Arn
  AgentUrl:
    Description: Where an adopted group's machines fetch the agent. WorkerPolicy lets them.
    Value: !Sub
      - s3://${Bucket}/${AgentKey}
      - Bucket: {"Fn::ImportValue": {"Fn::Sub": "spillway:${Name}:bucket"}}
  AgentCommand:
    Description: How they start it, in a shell whose variable `instance` holds the machine's id.
    Value: !Sub >-
      AWS_REGION=${AWS::Region} spillway-agent --deployment ${Name} --pool ${Pool}
      --instance-arn arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/$instance
