---
# Launches an AMI, runs the scenarios on it over ssh, and ends it and its volumes whatever happens. Needs the aws command.
#   ansible-playbook -i localhost, playbooks/ami.yml -e tcplab_ami=ami-0123456789abcdef0 \
#     -e tcplab_ami_user=admin -e tcplab_subnet=subnet-0123456789abcdef0 -e tcplab_security_group=sg-0123456789abcdef0
#
# The login needs sudo. tcplab_ami_private prefers the private address, tcplab_ami_address and tcplab_ami_port are
# for a tunnel, and tcplab_ami_key is a private key with its .pub beside it, in place of a new one.
# The full suite's traffic takes about 30 of the tcplab_ami_minutes, and 310 if every trial stalls. If Ansible is killed,
# cloud-init ends the instance 30 minutes after that limit, and the key pair stays. Both are named tcplab-*.
#
# Every task runs here. Ansible would skip `always` for an instance that it had found unreachable.
- name: Test an AMI on a real instance
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ec2: [aws, ec2, --output, json]
    key: "{{ tcplab_ami_key | default(scratch.path ~ '/key') }}"
    minutes: "{{ tcplab_ami_minutes | default(180) }}"
    own_tcplab: "{{ playbook_dir | dirname }}/.venv/bin/tcplab"
    tcplab: "{{ tcplab_command | default(own_tcplab if own_tcplab is file else 'tcplab') }}"
    # The host's key is new, and is trusted as first seen.
    ssh_options: -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile={{ scratch.path }}/known_hosts -o IdentitiesOnly=yes
    address: "{{ tcplab_ami_address if tcplab_ami_address is defined else described.stdout | from_json }}"
    ssh_port: "{{ tcplab_ami_port | default(22) | string }}"
  tasks:
    - name: Check the variables
      ansible.builtin.assert:
        that:
          - tcplab_ami | default('') is match('ami-[0-9a-f]+$')
          - tcplab_ami_user is defined and tcplab_subnet is defined and tcplab_security_group is defined
          - tcplab_run_arguments | default([]) is not string
          - minutes | int > 0
        fail_msg: >-
          Set tcplab_ami to an AMI id, tcplab_ami_user to its login, tcplab_subnet, and tcplab_security_group
          to one that lets this machine in by ssh. tcplab_run_arguments is a list.
        quiet: true

    - name: Check for tcplab before paying for an instance
      ansible.builtin.command:
        argv: ["{{ tcplab }}", --version]
      changed_when: false

    - name: Name this launch
      ansible.builtin.set_fact:
        launch: "tcplab-{{ lookup('ansible.builtin.password', '/dev/null', chars=['hexdigits'], length=20) | lower }}"

    - name: Make a folder for the key and the inventory
      ansible.builtin.tempfile:
        state: directory
        prefix: tcplab-
      register: scratch

    - name: Launch and test
      block:
        - name: Launch the instance
          ansible.builtin.import_tasks: tasks/launch-instance.yml

        - name: Run the scenarios on it
          vars:
            arguments:
              - --backend=ssh
              - --inventory={{ scratch.path }}/inventory.ini
              - --target=ssh:{{ tcplab_ami }}
              - --results={{ tcplab_results | default('results') | realpath }}
          ansible.builtin.command:
            argv: "{{ ['timeout', minutes | int ~ 'm', tcplab, 'run'] + tcplab_run_arguments | default([]) + arguments }}"
            chdir: "{{ '.' | realpath }}"
          register: tested
          changed_when: true

        - name: Show the verdict
          ansible.builtin.debug:
            var: tested.stdout_lines

      always:
        - name: Terminate the instance
          ansible.builtin.import_tasks: tasks/terminate-instance.yml
