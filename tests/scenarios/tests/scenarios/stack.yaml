Description: All three custom resources, behind their real functions. These reach the sandbox's AWS.

Parameters:
  Revision: {Type: String, Default: "1"}
  JoinTimeout: {Type: String, Default: 5m}

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}

  AmiLookupFunction:
    Type: AWS::Lambda::Function
    Properties:
      Runtime: provided.al2023
      Handler: bootstrap
      Timeout: 60
      Role: !GetAtt Role.Arn
      Code: {S3Bucket: functions, S3Key: ami-lookup.zip}

  ClusterFunction:
    Type: AWS::Lambda::Function
    Properties:
      Runtime: provided.al2023
      Handler: bootstrap
      Timeout: 60
      Role: !GetAtt Role.Arn
      Code: {S3Bucket: functions, S3Key: cluster.zip}
      Environment:
        Variables: {MUSTER_CLUSTER: sandbox, MUSTER_TABLE: muster}

  Image:
    Type: Custom::AmiLookup
    Properties:
      ServiceToken: !GetAtt AmiLookupFunction.Arn
      Name: web-*
      Owners: [self]
      InstanceType: m5.large
      Revision: !Ref Revision

  Secrets:
    Type: Custom::MusterCluster
    Properties:
      ServiceToken: !GetAtt ClusterFunction.Arn
      DeleteSecrets: true

  Pool:
    Type: Custom::MusterPool
    Properties:
      ServiceToken: !GetAtt ClusterFunction.Arn
      Name: web
      Script: !Sub join --gossip-key ${Secrets.ConsulGossipKey}
      ScriptTimeout: 120
      JoinTimeout: !Ref JoinTimeout

Outputs:
  Image: {Value: !Ref Image}
  ImageName: {Value: !GetAtt Image.Name}
