AWSTemplateFormatVersion: "2010-09-09"
Description: "Spillway: an IAM user for the allocator of one Slurm or PBS pool, confined to its own mailbox."

Parameters:
  Name:
    Type: String
    Description: The name in spillway.toml.
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9-]{0,31}"
  # `spillway deploy` takes a stack with a parameter called Pool for one of its own.
  ClusterPool:
    Type: String
    Description: The pool's name in spillway.toml.
    AllowedPattern: "[A-Za-z0-9_.-]{1,32}"

Resources:
  User:
    Type: AWS::IAM::User
    Properties:
      ManagedPolicyArns: [!Ref Policy]

  Policy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadOwnMailbox
            Effect: Allow
            Action: dynamodb:GetItem
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/spillway-${Name}
            Condition:
              ForAllValues:StringEquals:
                dynamodb:LeadingKeys:
                  - !Sub orders#/allocator/${ClusterPool}
                  - !Sub reports#/allocator/${ClusterPool}
          - Sid: WriteOwnReports
            Effect: Allow
            Action: dynamodb:PutItem
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/spillway-${Name}
            Condition:
              ForAllValues:StringEquals:
                dynamodb:LeadingKeys:
                  - !Sub reports#/allocator/${ClusterPool}
          - Sid: AskForAllocationsKeys
            Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:spillway-${Name}-grants

Outputs:
  User:
    Description: Pass this to `aws iam create-access-key --user-name`.
    Value: !Ref User
  Policy:
    Description: Attach this to a role instead, for IAM Roles Anywhere.
    Value: !Ref Policy
