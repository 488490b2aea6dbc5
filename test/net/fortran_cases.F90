! A network's calls, as a Fortran program makes them.
#define CHECK(condition) call check(condition, __LINE__)
module net_cases
    use, intrinsic :: iso_c_binding
    use, intrinsic :: iso_fortran_env, only: error_unit, dp => real64
    use mpi
    use sherd
    implicit none
    private
    ! Its outputs lose two cells along Fortran's first axis.
    character(*), parameter :: description = '{"model_type": "sherd-net", "input": {"channels": 2, "dimensions": 2}, &
        &"layers": [{"name": "c", "type": "conv", "out_channels": 1, "kernel_size": [1, 3], "bias": false}]}'
    integer :: rank, ierr

    ! Those of the harness and of support.h.
    interface
        logical(c_bool) function test_check(held, text, file, line) bind(c)
            import
            logical(c_bool), value :: held
            character(kind=c_char) :: text(*), file(*)
            integer(c_int), value :: line
        end function
        type(c_ptr) function open_caller(engine) bind(c)
            import
            type(c_ptr), value :: engine
        end function
        subroutine close_caller(caller) bind(c)
            import
            type(c_ptr), value :: caller
        end subroutine
        type(c_ptr) function put_on_gpu(caller, values, bytes) bind(c)
            import
            type(c_ptr), value :: caller, values
            integer(c_int64_t), value :: bytes
        end function
        subroutine take_from_gpu(caller, values, copy, bytes) bind(c)
            import
            type(c_ptr), value :: caller, values, copy
            integer(c_int64_t), value :: bytes
        end subroutine
    end interface
contains
    subroutine check(held, line)
        logical, intent(in) :: held
        integer, intent(in) :: line
        if (.not. test_check(logical(held, c_bool), c_null_char, "fortran_cases.F90"//c_null_char, line)) &
            write (error_unit, "(a)") sherd_last_error()
    end subroutine

    logical function refused(words)
        character(*), intent(in) :: words
        refused = ierr == SHERD_ERR_ARGUMENT
        if (refused) refused = index(sherd_last_error(), words) > 0
    end function

    ! The network is then the difference of the first channel along the first axis, plus the second channel.
    subroutine make(text, net, engine, u)
        character(*), intent(in) :: text
        type(sherd_net), intent(out) :: net
        type(sherd_engine), intent(out) :: engine
        real(dp), intent(out) :: u(5, 4, 2, 3)
        type(sherd_config) :: config
        integer :: i
        call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
        u = reshape([(mod(i * i + rank, 17), i=1, size(u))], shape(u))
        call sherd_config_create(config)
        call sherd_config_read_string(config, text)
        call sherd_net_create_on(MPI_COMM_WORLD, config, description, net)
        call sherd_config_free(config)
        call sherd_net_commit(net, shape(u))
        call sherd_net_engine(net, engine)
        call sherd_write(engine, 0, "weights", 0_c_int64_t, 6_c_int64_t, SHERD_F32, [-1.0, 0.0, 1.0, 0.0, 1.0, 0.0])
    end subroutine

    function expected(u)
        real(dp), intent(in) :: u(5, 4, 2, 3)
        real(dp) :: expected(3, 4, 1, 3)
        expected(:, :, 1, :) = u(3:, :, 1, :) - u(:3, :, 1, :) + u(2:4, :, 2, :)
    end function

    subroutine a_network_takes_fortran_arrays() bind(c)
        real(dp) :: u(5, 4, 2, 3), d_u(5, 4, 2, 3), alone(5, 4, 2, 3), y(3, 4, 1, 3), mask(3, 4, 1, 3), loss
        real(dp) :: mean(1), deviation(1)
        real :: single(3, 4, 1), jacobian(3, 2, 1), slopes(3)
        integer, allocatable :: extents(:)
        type :: cell
            real(dp) :: value, other
        end type
        type(cell), target :: cells(5, 4, 2, 3)
        type(sherd_net) :: net
        type(sherd_engine) :: engine
        type(sherd_mlp) :: mlp
        call make("", net, engine, u)
        call sherd_net_output_shape(net, shape(u), extents)
        CHECK(all(extents == shape(y)))
        call sherd_net_predict(net, u, y)
        CHECK(all(y == expected(u)))
        mask = 1
        mask(1, :, :, :) = 0
        call sherd_net_evaluate(net, u(:, :, :, :rank), y(:, :, :, :rank) + 5 - 3 * mask(:, :, :, :rank), &
                                mask(:, :, :, :rank), loss)
        CHECK(loss == 4)
        call sherd_net_fit_scales(net, u, y)
        call sherd_net_scales(net, SHERD_OUTPUTS, mean, deviation)
        loss = mean(1)
        call sherd_net_fit_weighted_scales(net, u, y + 1, 2 + 0 * mask)
        call sherd_net_scales(net, SHERD_OUTPUTS, mean, deviation)
        CHECK(abs(mean(1) - loss - 1) < 1e-9_dp)
        call sherd_net_set_scales(net, SHERD_INPUTS, [0.0_dp, 0.0_dp], [1.0_dp, 1.0_dp])
        call sherd_net_set_scales(net, SHERD_OUTPUTS, [0.0_dp], [2.0_dp])
        call sherd_net_scales(net, SHERD_OUTPUTS, mean, deviation)
        CHECK(deviation(1) == 2)

        call sherd_net_snapshot(net)
        call sherd_net_predict_alone(net, real(u(:, :, :, 2)), single)
        CHECK(all(single == 2 * y(:, :, :, 2)))
        call sherd_net_backward(net, u, mask, d_u)
        call sherd_net_adjoint_alone(net, u, mask, alone)
        CHECK(all(d_u(:, 1, 1, 1) == [0, -2, -2, 2, 2]) .and. all(alone == d_u))
        alone = 0
        call sherd_net_predict(net, u(:, :, :, ::2), alone(2:4, :, 2:, ::2))
        CHECK(all(alone(2:4, :, 2:, ::2) == 2 * y(:, :, :, ::2)) .and. all(alone(:, :, 1, :) == 0))
        call sherd_net_backward(net, u(:, :, :, ::2), mask(:, :, :, ::2), alone(:, :, :, ::2))
        CHECK(all(alone(:, :, :, ::2) == d_u(:, :, :, ::2)) .and. all(alone(:, :, :, 2) == 0))
        cells%value = u
        cells%other = 0
        call sherd_net_predict(net, cells%value, cells(:3, :, :1, :)%other)
        CHECK(all(cells(:3, :, :1, :)%other == 2 * y))
        call sherd_net_backward(net, u, mask, cells%other)
        CHECK(all(cells%other == d_u) .and. all(cells%value == u))
        call sherd_net_backward(net, u, mask)
        call sherd_net_step(net)
        call sherd_net_train(net, u, y, loss=loss)
        CHECK(loss > 0)

        call sherd_net_train(net, u, y, loss, ierr=ierr)
        CHECK(refused("write loss=loss"))
        call sherd_net_predict(net, u, y(:3 - rank, :, :, :), ierr)
        CHECK(refused("rank 1: the outputs must have the extents 3 4 1 3 and not 2 4 1 3"))
        call sherd_net_predict(net, u(:, :, 1, :), y, ierr)
        CHECK(refused("3 channels"))
        call sherd_net_set_scales(net, SHERD_INPUTS, mean, deviation, ierr)
        CHECK(refused("1 elements, not 2"))
        call sherd_net_free(net)

        call sherd_mlp_create(MPI_COMM_WORLD, sherd_config(), [3, 8, 2], mlp)
        call sherd_mlp_net(mlp, net)
        call sherd_net_snapshot(net)
        call sherd_net_jacobian_alone(net, [1.0, 2.0, 3.0], jacobian)
        call sherd_net_adjoint_alone(net, [1.0, 2.0, 3.0], [0.0, 1.0], slopes)
        CHECK(all(abs(jacobian(:, 2, 1) - slopes) < 1e-6) .and. any(slopes /= 0))
        call sherd_mlp_free(mlp)
    end subroutine

    ! Inside host_data or use_device_addr an array is such a pointer; acc_deviceptr gives the address itself.
    subroutine arrays_on_the_gpu_pass_as_they_are() bind(c)
        real(dp), target :: u(5, 4, 2, 3), y(3, 4, 1, 3)
        real(dp), pointer :: u_on_gpu(:, :, :, :), y_on_gpu(:, :, :, :)
        real(dp) :: loss
        type(c_ptr) :: caller, stream, named, u_address, y_address
        type(sherd_net) :: net
        type(sherd_engine) :: engine
        type(sherd_config) :: config
        type(sherd_mlp) :: mlp
        call sherd_config_create(config)
        call sherd_config_set(config, "sherd.device", "cuda")
        call make("sherd: {device: 'cuda'}", net, engine, u)
        caller = open_caller(engine%handle)
        call sherd_stream(engine, stream)
        call sherd_set_stream(engine, c_null_ptr)
        call sherd_set_stream(engine, transfer(stream, 0_c_intptr_t))
        call sherd_stream(engine, named)
        CHECK(c_associated(named, stream))

        y = 0
        u_address = put_on_gpu(caller, c_loc(u), 8 * size(u, kind=c_int64_t))
        y_address = put_on_gpu(caller, c_loc(y), 8 * size(y, kind=c_int64_t))
        call c_f_pointer(u_address, u_on_gpu, shape(u))
        call c_f_pointer(y_address, y_on_gpu, shape(y))
        call sherd_net_evaluate(net, shape(u), SHERD_F64, u_address, y_address, c_null_ptr, loss)
        CHECK(loss > 1)
        call sherd_net_predict(net, u_on_gpu, y_on_gpu)
        call sherd_net_train(net, shape(u), SHERD_F64, u_address, y_address, c_null_ptr, loss)
        CHECK(loss == 0)
        call sherd_mlp_create(MPI_COMM_WORLD, config, [5, 3], mlp)
        call sherd_mlp_train(mlp, u_on_gpu(:, :, 1, 1), y_on_gpu(:, :, 1, 1), loss)
        CHECK(loss > 1)
        call sherd_mlp_free(mlp)
        call sherd_config_free(config)
        call take_from_gpu(caller, c_loc(u), u_address, 8 * size(u, kind=c_int64_t))
        call take_from_gpu(caller, c_loc(y), y_address, 8 * size(y, kind=c_int64_t))
        CHECK(all(y == expected(u)))
        call sherd_net_free(net)
        call close_caller(caller)
    end subroutine
end module
